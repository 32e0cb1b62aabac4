"""What secure computation needs of a transport."""

from typing import Protocol, runtime_checkable


class Channel(Protocol):
    """One computing role's private, authenticated streams to the others."""

    @property
    def name(self) -> str:
        """The name of this party."""

    @property
    def names(self) -> tuple[str, ...]:
        """The names of the computing roles, in order."""

    def send(self, recipient: str, content: bytes) -> None:
        """Send a message of any size, reliably and in order.

        It may wait for the link, not the peer.
        """

    def receive(self, sender: str) -> bytes:
        """Wait for the sender's next message. One thread for each sender may wait here.

        Raises PeerError, naming whichever party is gone, when the run cannot go on.
        """


class Checkpoints:
    """Where the leader of a long job keeps what it has finished. This one forgets it."""

    def keep(self, content: bytes) -> None:
        """Add to what a later attempt at the same job will recall."""

    def recall(self) -> list[bytes]:
        return []


@runtime_checkable
class Logged(Protocol):
    """A channel that keeps a log, and so is told before anything is shown in the clear."""

    checkpoints: Checkpoints

    def opening(self, name: str) -> None: ...
