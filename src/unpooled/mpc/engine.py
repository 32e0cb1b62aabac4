"""One role's side of a secure computation, and the ways to show a secret.

Only `mpc.exit` uses those.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from unpooled.arrays import Flags, Floats
from unpooled.errors import PeerError
from unpooled.mpc import functions, piecewise, ring  # noqa: F401  (they answer NumPy's calls)
from unpooled.mpc.channel import Channel, Checkpoints
from unpooled.mpc.opened import OpenedValues, Opening
from unpooled.mpc.ring import Ring
from unpooled.mpc.schedule import Message, awaited
from unpooled.mpc.secret import FRACTION_BITS, Operations, RangeTests, Secret
from unpooled.mpc.strands import T


class Engine(Operations):
    """One role's side of a secure computation. All roles make the same calls in the same order.

    The channel's names are the roles: first those who hold shares, of whom the first leads.
    """

    def __init__(self, channel: Channel, holders: int) -> None:
        self.channel, self.holders = channel, channel.names[:holders]
        self.holds, self.leads = channel.name in self.holders, channel.name == channel.names[0]
        self.opened, self.range_tests = OpenedValues(), RangeTests()
        self.progress: Callable[[int], None] = lambda steps: None
        self.checkpoints = Checkpoints()

    def flush(self) -> None:
        """Send whatever this role has held back in order to make fewer messages."""

    def side_by_side(self, parts: Sequence[Callable[[], T]], at_once: int) -> list[T]:
        """Run parts of a program that do not depend on each other, though each may `decide`.

        An engine that can lets up to `at_once` of them share their messages.
        """
        return [part() for part in parts]

    def reshared(self, part: Ring | None, shape: ring.Shape) -> Ring:
        """Return fresh shares of the sum of two parts: the dealer's, and one holder's."""
        raise NotImplementedError

    def zeros(self, shape: ring.Shape) -> Ring:
        return np.zeros(shape, ring.ELEMENT if self.holds else ring.ABSENT)

    def constant(self, values: ArrayLike, bits: int = FRACTION_BITS) -> Secret:
        share = ring.encode(values, bits) if self.leads else self.zeros(np.shape(values))
        return Secret(self, share, bits)

    def open(self, figures: Sequence[tuple[Opening, Secret]]) -> list[Floats]:
        """Show results to the leader, in one message from each holder. The others get zeros."""
        self.opened.enter(*(opening for opening, _ in figures))
        secrets = [secret for _, secret in figures]
        if not (self.holds and secrets):
            return [np.zeros(secret.shape) for secret in secrets]
        shares = np.concatenate([awaited(secret.share).ravel() for secret in secrets])
        if not self.leads:
            self._send(self.holders[0], shares)
            return [np.zeros(secret.shape) for secret in secrets]
        theirs = [self._receive(peer, shares.shape, ring.ELEMENT) for peer in self.holders[1:]]
        ends = np.cumsum([secret.size for secret in secrets])
        parts = np.split(reduce(ring.add, theirs, shares), ends[:-1])
        return [
            ring.decode(part.reshape(secret.shape), secret.bits)
            for part, secret in zip(parts, secrets, strict=True)
        ]

    def decide(self, opening: Opening, flags: Secret) -> Flags:
        """Show every role some secret zeros and ones, so that all can act on them."""
        assert flags.bits == 0
        self.opened.enter(opening)
        if not self.holds:
            return self._receive(self.holders[0], flags.shape, np.dtype(np.uint8)) > 0
        parity = (ring.words(awaited(flags.share))[..., 0] & 1).astype(np.uint8)
        peers = [peer for peer in self.holders if peer != self.channel.name]
        for peer in peers:
            self._send(peer, parity)
        for peer in peers:
            parity = parity ^ self._receive(peer, flags.shape, parity.dtype)
        for other in self.channel.names[len(self.holders) :] if self.leads else ():
            self._send(other, parity)
        return np.asarray(parity > 0)

    def announce(self, opening: Opening, content: bytes) -> bytes:
        """Show every role something that the leader has been shown. Only its `content` counts."""
        self.opened.enter(opening)
        self.flush()
        if not self.leads:
            return bytes(self.channel.receive(self.holders[0]))
        for other in self.channel.names[1:]:
            self.channel.send(other, content)
        return content

    def _exchange(self, sent: Message) -> Message:
        """Take one turn: send the other holder some arrays, and return its like ones."""
        peer = self.holders[1 if self.leads else 0]
        order = sorted(range(len(sent)), key=lambda k: sent[k].itemsize % 8)  # keeps words aligned
        self._send(peer, *(sent[k] for k in order))
        content = self._receive(peer, (sum(part.nbytes for part in sent),), np.dtype(np.uint8))
        received, start = list(sent), 0
        for k in order:
            received[k] = np.ndarray(sent[k].shape, sent[k].dtype, content, start)
            start += sent[k].nbytes
        return received

    def _send(self, recipient: str, *arrays: NDArray[Any]) -> None:
        parts = (np.ravel(array).view(np.uint8).data for array in arrays)
        self.channel.send(recipient, b"".join(parts))

    def _receive(self, sender: str, shape: ring.Shape, dtype: np.dtype[Any]) -> NDArray[Any]:
        content = self.channel.receive(sender)
        try:
            return np.frombuffer(content, dtype).reshape(shape)
        except ValueError:
            raise out_of_step(sender) from None


def out_of_step(sender: str) -> PeerError:
    return PeerError(
        f"{sender} sent a message that does not fit the secure computation. "
        "Check that all parties run the same version of unpooled."
    )
