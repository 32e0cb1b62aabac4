"""What SPU's two protocols have in common. Both assume that parties follow the protocol."""

from abc import abstractmethod
from collections.abc import Sequence

import numpy as np

from unpooled.mpc import ring
from unpooled.mpc.engine import Engine
from unpooled.mpc.ring import Product, Ring
from unpooled.mpc.secret import Secret
from unpooled.mpc.spu import runtime


class SpuEngine(Engine):
    """An engine in which every role holds shares. SPU gets only nonempty vectors and matrices."""

    channel: runtime.TopicChannel

    def __init__(self, channel: runtime.TopicChannel) -> None:
        super().__init__(channel, holders=len(channel.names))

    def multiply(self, left: Secret, right: Secret, product: Product) -> Ring:
        if product is not ring.multiply:
            if not (left.share.size and right.share.size):
                return product(left.share, right.share)
            whole = self._matrix_product(left, right)
            return np.triu(whole) if product is ring.upper_matmul else whole
        shape = np.broadcast_shapes(left.shape, right.shape)
        if 0 in shape:
            return self.zeros(shape)
        flat = (
            side.rearranged(lambda x: np.broadcast_to(x, shape).ravel()) for side in (left, right)
        )
        return self._product(*flat).reshape(shape)

    def truncate(self, shares: Ring, bits: int) -> Ring:
        return self._truncate(shares.ravel(), bits).reshape(shares.shape) if shares.size else shares

    def negative(self, shares: Ring, rough: bool) -> Ring:
        return self._sign(shares.ravel(), rough).reshape(shares.shape) if shares.size else shares

    def intersect(self, tags: Sequence[str]) -> list[str]:
        """Show all parties the tags that they all hold. Tags are distinct and alphanumeric."""
        return runtime.intersect(self.channel, tags)

    @abstractmethod
    def _product(self, left: Secret, right: Secret) -> Ring: ...

    @abstractmethod
    def _matrix_product(self, left: Secret, right: Secret) -> Ring: ...

    @abstractmethod
    def _truncate(self, shares: Ring, bits: int) -> Ring: ...

    @abstractmethod
    def _sign(self, shares: Ring, rough: bool) -> Ring: ...
