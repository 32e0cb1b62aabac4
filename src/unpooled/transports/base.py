"""What every transport does."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import NamedTuple

from unpooled.errors import PeerError
from unpooled.transports.stream import Session, Stream


class SlotTaken(PeerError):
    """A name already holds another envelope that this party signed. That one was left as it is."""


class Unreachable(Exception):
    """The transport failed in a way that may pass. Every call is safe to repeat."""


class Arrival(NamedTuple):
    name: str
    size: int
    read: Callable[[], bytes]


class Transport(ABC):
    @abstractmethod
    def put(self, envelopes: Sequence[tuple[str, bytes]]) -> None:
        """Store each envelope under its name. After a `SlotTaken`, no later one is stored."""

    @abstractmethod
    def arrivals(self, wait: float) -> list[Arrival]:
        """What is new or changed for this party. If nothing is, wait up to `wait` seconds."""

    @abstractmethod
    def taken(self, names: Sequence[str]) -> None:
        """These are safe in the journal, and need not be kept."""

    def discard(self, names: Sequence[str]) -> None:  # noqa: B027 (some keep nothing)
        """Delete now those of these envelopes that this party may. Their run has ended."""

    def lost_its_store(self) -> bool:
        """Whether, since the last call, what was put may have vanished."""
        return False

    def stream(self, session: Session) -> Stream:
        """Open a live stream. If this raises, the session is still unused."""
        raise PeerError("Secure computation needs a hub or a shared folder.")

    def clear_streams(self, run: str) -> None:  # noqa: B027 (most keep nothing)
        """Remove what this party's streams have left behind."""

    def close(self) -> None: ...  # noqa: B027 (most have nothing to close)
