"""What every transport does."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol


class Unreachable(Exception):
    """The transport failed in a way that may pass. Every call is safe to repeat."""


class Arrival(NamedTuple):
    name: str
    size: int
    read: Callable[[], bytes]


class Transport(Protocol):
    def put(self, envelopes: Sequence[tuple[str, bytes]]) -> None:
        """Store each envelope under its name."""

    def arrivals(self, wait: float) -> list[Arrival]:
        """What is new or changed for this party. If nothing is, wait up to `wait` seconds."""

    def taken(self, names: Sequence[str]) -> None:
        """These are safe in the journal, and need not be kept."""

    def lost_its_store(self) -> bool:
        """Whether, since the last call, what was put may have vanished."""

    def close(self) -> None: ...
