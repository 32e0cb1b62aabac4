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


@runtime_checkable
class Logged(Protocol):
    """A channel that keeps a log, and so is told before anything is shown in the clear."""

    def opening(self, name: str) -> None: ...
