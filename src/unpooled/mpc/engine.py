"""What an engine must do, and the only ways out of it.

A secret is a sum of shares, so adding, slicing and scaling need no engine. An engine supplies the
three operations that need messages: a product, a truncation and a sign.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from unpooled.arrays import Flags, Floats
from unpooled.errors import PeerError
from unpooled.mpc import ring
from unpooled.mpc.channel import Channel
from unpooled.mpc.opened import OpenedValues
from unpooled.mpc.ring import Ring
from unpooled.mpc.secret import FRACTION_BITS, Secret

Product: TypeAlias = Callable[[Ring, Ring], Ring]  # `ring.multiply`, or a product of matrices


class Engine(ABC):
    """One role's side. All roles make the same calls in the same order.

    The channel's names are the roles: first those who hold shares, of whom the first leads.
    """

    def __init__(self, channel: Channel, holders: int) -> None:
        self.channel, self.holders = channel, channel.names[:holders]
        self.holds, self.leads = channel.name in self.holders, channel.name == channel.names[0]
        self.opened = OpenedValues()
        self.progress: Callable[[int], None] = lambda steps: None

    @abstractmethod
    def prepare(self, secrets: Sequence[Secret]) -> None:
        """Do what each of these needs once in order to be a factor, and keep that in it."""

    @abstractmethod
    def multiply(self, left: Secret, right: Secret, product: Product) -> Ring:
        """Shares of the exact product in the ring. Both factors are prepared."""

    @abstractmethod
    def truncate(self, shares: Ring, bits: int) -> Ring:
        """Shares of the value over 2**bits, rounded up or down, for 1 to 64 bits.

        The value must be below 2**125 in size. Nothing can go wrong within that range.
        """

    @abstractmethod
    def negative(self, shares: Ring, rough: bool) -> Ring:
        """Shares of 1 where the value is below 0, and else of 0.

        A `rough` comparison may also give 1 for a value from 0 up to 2**64.
        """

    def flush(self) -> None:  # noqa: B027
        """Send whatever this role has held back in order to make fewer messages."""

    def zeros(self, shape: ring.Shape) -> Ring:
        return np.zeros(shape, ring.ELEMENT if self.holds else ring.ABSENT)

    def constant(self, values: ArrayLike, bits: int = FRACTION_BITS) -> Secret:
        """A public value, in the form of a secret."""
        share = ring.encode(values, bits) if self.leads else self.zeros(np.shape(values))
        return Secret(self, share, bits)

    def open(self, name: str, secret: Secret) -> Floats:
        """Show a result to the leader. The other roles get zeros."""
        self.opened.enter(name)
        if not self.leads:
            if self.holds:
                self._send(self.holders[0], secret.share)
            return np.zeros(secret.shape)
        theirs = [self._receive(peer, secret.shape, ring.ELEMENT) for peer in self.holders[1:]]
        return ring.decode(reduce(ring.add, theirs, secret.share), secret.bits)

    def decide(self, name: str, flags: Secret) -> Flags:
        """Show every role some secret zeros and ones, so that all can act on them."""
        assert flags.bits == 0
        self.opened.enter(name)
        if not self.holds:
            return self._receive(self.holders[0], flags.shape, np.dtype(np.uint8)) > 0
        parity = (ring.words(flags.share)[..., 0] & 1).astype(np.uint8)
        peers = [peer for peer in self.holders if peer != self.channel.name]
        for peer in peers:
            self._send(peer, parity)
        for peer in peers:
            parity = parity ^ self._receive(peer, flags.shape, parity.dtype)
        for other in self.channel.names[len(self.holders) :] if self.leads else ():
            self._send(other, parity)
        return np.asarray(parity > 0)

    def _send(self, recipient: str, *arrays: NDArray[Any]) -> None:
        self.channel.send(recipient, b"".join(np.ravel(own).view(np.uint8).data for own in arrays))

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
