"""The three calls on which every protocol rests: send, receive and record.

A host implements them: in memory for a simulation, on a journal for a real run. A protocol that
must wait yields the slot that it waits for, and the host resumes it once that slot is filled.
"""

import types
from abc import ABC, abstractmethod
from collections.abc import Callable, Coroutine, Generator, Sequence
from typing import Any, NamedTuple, TypeVar, cast

from unpooled.errors import PeerError
from unpooled.wire import codec

T = TypeVar("T")

GAVE_UP = "gave-up"  # a message with this tag resumes its recipient, whatever that waits for


class Slot(NamedTuple):
    """The name of one message. A slot is filled once and never changes."""

    sender: str
    round: int
    tag: str


class OrAnyOther(list[Slot]):
    """Slots that are awaited by protocols side by side, of which any message may let one go on."""


@types.coroutine
def wait_for(slots: list[Slot]) -> Generator[list[Slot], None, None]:
    yield slots


class Link(ABC):
    def __init__(self, name: str) -> None:
        self.name = name

    def send(self, recipients: Sequence[str], slot: Slot, message: object, about: str) -> None:
        """Encode and send a message.

        `about` says in plain words what it is, for the party's log.
        """
        if recipients:
            self._post(recipients, slot, codec.encode(message), about)

    async def receive(self, slots: Sequence[Slot], kind: type[T]) -> list[T]:
        while awaited := [slot for slot in slots if not self._holds(slot)]:
            await wait_for(awaited)
        messages = []
        for slot in slots:
            try:
                messages.append(codec.decode(self._fetch(slot), kind))
            except codec.MalformedError:
                raise malformed(slot.sender) from None
        return messages

    @abstractmethod
    def record(self, slot: Slot, kind: type[T], compute: Callable[[], T]) -> T:
        """Compute a value once. After a restart, give the stored one instead."""

    def recall(self, slot: Slot, kind: type[T]) -> T | None:
        """Return what was recorded before a restart, if anything."""
        return None

    def observe(self, slot: Slot, value: object) -> None:  # noqa: B027
        """Note a value that this party has seen and need not store. Only the audit keeps it."""

    @abstractmethod
    def _post(self, recipients: Sequence[str], slot: Slot, content: bytes, about: str) -> None: ...

    @abstractmethod
    def _holds(self, slot: Slot) -> bool: ...

    @abstractmethod
    def _fetch(self, slot: Slot) -> bytes: ...


class Unlinked(Link):
    """The link of a party that runs a protocol by itself."""

    def record(self, slot: Slot, kind: type[T], compute: Callable[[], T]) -> T:
        return compute()

    def _post(self, recipients: Sequence[str], slot: Slot, content: bytes, about: str) -> None:
        raise AssertionError("there is nobody to send to")

    def _holds(self, slot: Slot) -> bool:
        return False

    def _fetch(self, slot: Slot) -> bytes:
        raise AssertionError("there is nobody to receive from")


def run_alone(protocol: Coroutine[Any, Any, T]) -> T:
    """Run the protocol of a party that is `Unlinked`, and return its result."""
    try:
        protocol.send(None)
    except StopIteration as end:
        return cast(T, end.value)
    raise AssertionError("a party that is alone waits for nobody")


def malformed(sender: str) -> PeerError:
    return PeerError(
        f"{sender} sent a message that does not fit the protocol. "
        "Check that all parties run the same version of unpooled."
    )
