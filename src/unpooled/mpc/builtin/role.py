"""What the holders and the dealer do alike: they put the same protocols on the same schedule.

The dealer's side of a protocol takes as many turns as a holder's, though it sends nothing in them.
So all three draw from their streams in the same order.
"""

import itertools
import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from unpooled.arrays import Flags, Floats
from unpooled.mpc import ring, scratch
from unpooled.mpc.channel import Channel
from unpooled.mpc.engine import Engine
from unpooled.mpc.masked import Masked
from unpooled.mpc.opened import Opening
from unpooled.mpc.ring import Product, Ring
from unpooled.mpc.schedule import Schedule, Turns, awaited, later, turn_of
from unpooled.mpc.secret import Secret
from unpooled.mpc.strands import T, side_by_side

# The second holder says each time that it has used so much of what was dealt, and the dealer keeps
# within twice that. Otherwise the corrections for a large table would fill that holder's memory.
WINDOW_BYTES = 2**26

_MOST_MASKED = 2**16  # numbers, beyond which a truncation saves bytes and not a turn
_FEW = 2**8  # numbers, whose masked form is worth making in case it is asked for
_TURN_BYTES = 2**17  # that may be dealt in order to save a turn


class Pair(NamedTuple):
    """A mask of each factor, by its place in `Masked.arrays`. The dealer deals their product."""

    left: int
    right: int
    factor: int

    @property
    def bits(self) -> int:
        """How many of the product's low bits count, once it is multiplied by the factor."""
        return 129 - (self.factor & -self.factor).bit_length()


class Role(Engine):
    def __init__(self, channel: Channel) -> None:
        super().__init__(channel, holders=2)
        self.schedule = Schedule(self._exchange)

    def prepare(self, secrets: Sequence[Secret]) -> None:
        """Open each factor under a mask, once however often it is used.

        This follows Mohassel and Zhang (SecureML, 2017). One that is masked already is opened
        again only if some product asks for that.
        """
        for secret in secrets:
            opening = partial(self.schedule.request, self._opening, secret.share, 1)
            if secret.masked is None:
                secret.masked = Masked(opening().copy, has_mask=True)
            elif secret.masked.plain is None:
                secret.masked.reopened = Masked(opening, has_mask=True)

    def multiply(self, left: Secret, right: Secret, product: Product) -> Ring:
        shape = product(*(np.empty(side.shape, ring.ABSENT) for side in (left, right))).shape
        first, second, pairs = _cheapest(left, right, product, math.prod(shape), self.schedule.turn)
        count = len(first.arrays)

        def work(x: Ring, y: Ring, *arrays: Ring) -> Ring:
            shares = self._product(product, x, y, arrays[:count], arrays[count:], pairs)
            if max(x.size, y.size) > _MOST_MASKED:
                scratch.release()
            return shares

        return later(work, left.share, right.share, *first.arrays, *second.arrays, shape=shape)

    def truncate(self, shares: Ring, bits: int) -> Ring:
        if not shares.size:
            return shares
        return self.schedule.request(self._truncation, shares, 1, bits)[0]

    def truncate_masked(
        self, shares: Ring, bits: int, is_small: bool
    ) -> tuple[Ring, Masked | None]:
        """Truncate at the least cost, unless a product asks in time for the masked form."""
        if not 0 < shares.size <= _MOST_MASKED:
            return self.truncate(shares, bits), None
        request = self.schedule.enter(self._truncation, shares, 1, (bits,))
        result, factors = request.results[0], [] if is_small else [2 ** (128 - bits)]

        def arrays() -> list[Ring]:
            if request.has_begun:
                no_terms = [np.zeros(result.shape, ring.ELEMENT) for _ in factors]
                return self.schedule.request(self._opening, result, 1) + no_terms
            protocol = self._small_truncation if is_small else self._masked_truncation
            return request.replace(protocol, 1 + len(factors))

        return result, Masked(arrays().copy if shares.size <= _FEW else arrays, True, factors)

    def negative(self, shares: Ring, rough: bool) -> Ring:
        return self.negative_masked(shares, rough)[0]

    def negative_masked(self, shares: Ring, rough: bool) -> tuple[Ring, Masked | None]:
        if not shares.size:
            return shares, None
        shares, *arrays = self.schedule.enter(self._sign, shares, 3, (rough,), turns=4).results
        return shares, Masked(arrays.copy, False, [1])

    def known(self, values: Floats | float, bits: int) -> Masked:
        return Masked(lambda: [ring.encode(values * self.holds, bits)], has_mask=False)

    def side_by_side(self, parts: Sequence[Callable[[], T]], at_once: int) -> list[T]:
        return side_by_side(self, self.schedule, parts, at_once)

    def open(self, figures: Sequence[tuple[Opening, Secret]]) -> list[Floats]:
        for _, secret in figures:
            secret.share = awaited(secret.share)
        self.flush()
        return super().open(figures)

    def decide(self, opening: Opening, flags: Secret) -> Flags:
        assert flags.bits == 0
        self.opened.enter(opening)
        (shown,) = self.schedule.request(self._decision, flags.share, 1)
        return np.array(awaited(shown), bool)

    @abstractmethod
    def _opening(self, shares: Ring) -> Turns:
        """Give the one array of a masked form that has no terms."""

    @abstractmethod
    def _product(
        self,
        product: Product,
        x: Ring,
        y: Ring,
        left: Sequence[Ring],
        right: Sequence[Ring],
        pairs: Sequence[Pair],
    ) -> Ring:
        """Return shares of a product, from its factors' shares and their forms' arrays."""

    @abstractmethod
    def _truncation(self, shares: Ring, bits: int) -> Turns:
        """Give the result's shares."""

    @abstractmethod
    def _masked_truncation(self, shares: Ring, bits: int) -> Turns:
        """Give the result's shares, and the two arrays of its masked form."""

    @abstractmethod
    def _small_truncation(self, shares: Ring, bits: int) -> Turns:
        """Give the result's shares, and the one array of a masked form that has no terms."""

    @abstractmethod
    def _sign(self, shares: Ring, rough: bool) -> Turns:
        """Give the result's shares, and the two arrays of its masked form."""

    @abstractmethod
    def _decision(self, shares: Ring) -> Turns:
        """Give the zeros and ones themselves."""


def termwise(product: Product, left: Ring, right: Ring) -> tuple[Ring, Ring]:
    """Shape two factors so that their elementwise product has each term of this product."""
    if product is ring.multiply:
        return left, right
    return left.T[:, :, np.newaxis], right[:, np.newaxis]


def _cheapest(
    left: Secret, right: Secret, product: Product, size: int, now: int
) -> tuple[Masked, Masked, list[Pair]]:
    """Choose the factors' forms. One is opened again if its terms would cost too many bytes."""
    terms = size if product is ring.multiply else size * left.shape[1]
    is_square = left.masked is right.masked and product is ring.multiply
    for first, second in itertools.product(_forms(left, right, now), _forms(right, left, now)):
        pairs = _pairs(first, second, is_square and first is second)
        dealt = sum(pair.bits / 8 * (terms if pair.left or pair.right else size) for pair in pairs)
        spared = size + left.size * bool(first.factors) + right.size * bool(second.factors)
        if not (first.factors or second.factors):
            break
        if product is not ring.upper_matmul and dealt <= _TURN_BYTES + 16 * spared:
            break
    return first, second, pairs


def _forms(factor: Secret, other: Secret, now: int) -> list[Masked]:
    """List a factor's forms. While it waits for the other factor, it can be opened for nothing."""
    form = factor.masked
    assert form is not None and form.plain is not None and other.masked is not None
    awaited_of_other = other.share if other.masked.factors else other.masked.arrays[0]
    has_time = max(turn_of(factor.share), now) < turn_of(awaited_of_other)
    return (
        [form.plain] if has_time and form.has_mask + len(form.factors) > 1 else [form, form.plain]
    )


def _pairs(left: Masked, right: Masked, is_square: bool) -> list[Pair]:
    places = (enumerate([int(form.has_mask), *form.factors]) for form in (left, right))
    pairs = (
        Pair(i, j, first * second * (2 if is_square and i < j else 1) % 2**128)
        for (i, first), (j, second) in itertools.product(*places)
        if not (is_square and i > j)
    )
    return [pair for pair in pairs if pair.factor]
