"""Exact products of secrets, after Gilboa (CRYPTO 1999).

Each party splits its share of one factor into digits, and with each digit it chooses a multiple of
the peer's shares of the other factor. For a digit d the sender has a pad r[k] for each value k that
d could have, and the chooser has all but r[d]. The sender gives y - sum(r[k]), and keeps
sum(k * r[k]) as its share of d * y. The chooser's share is d times what it is given, plus
sum((d - k) * r[k]), for which it needs no r[d].

With digits of one bit, that is Gilboa's product. With longer ones it is a single-point vector OLE
(Baum, Braun, Munch-Hansen and Scholl, CRYPTO 2022) whose entries are added up with the weights k,
as in SoftSpokenOT. That sends a quarter of the bytes, but each digit needs a tree of keys.
"""

from collections.abc import Generator, Iterator
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np

from unpooled.arrays import Indices
from unpooled.mpc import ring
from unpooled.mpc.oblivious import kernels, punctured
from unpooled.mpc.oblivious.extension import Bits, Transfers
from unpooled.mpc.oblivious.link import Link
from unpooled.mpc.ring import Product, Ring, Shape, Words
from unpooled.mpc.schedule import Message

_DIGIT_BITS = 4
_TRANSFER_BYTES = 4
_BATCH_BYTES = 2**24  # of one message, roughly
_CHUNK_PADS = 2**14  # that are worked out at once, which then stay in the cache


class Factor(NamedTuple):
    share: Ring
    most_bits: int | None = None  # as in `Secret`
    binary: bool = False

    @property
    def T(self) -> "Factor":
        return self._replace(share=self.share.T)


class _Runs(NamedTuple):
    """For each choosing number, the run of values that it multiplies and where the terms go."""

    lengths: Indices
    sources: Indices
    targets: Indices

    def at(self, index: slice | Indices) -> "_Runs":
        return _Runs(*(array[index] for array in self))


class _Split(NamedTuple):
    """How the choosing factor is split into digits.

    A short one is made positive and cut to `low` bits and a top bit. Its shares then wrap if either
    has that bit (Rathee and others, SIRNN, 2021), so it is their low bits' sum less 2**low times
    the XOR of their top bits. Zeros and ones are just the XOR of their shares' lowest bits.
    """

    low: int
    digit_bits: int
    top_sign: int  # of the top bits' XOR, or 0 if the digits fill the ring

    @classmethod
    def of(cls, factor: Factor, length: float) -> Self:
        """Choose the split for a factor whose numbers each multiply so many values."""
        if factor.binary:
            return cls(0, 1, 1)
        digit_bits = _DIGIT_BITS if length >= 2 else 1
        low = -(-(max(factor.most_bits or 128, 1) + 1) // digit_bits) * digit_bits
        return cls(min(low, 128), digit_bits, -1 if low < 128 else 0)

    @property
    def groups(self) -> list[tuple[Indices, int]]:
        """The places of the digits of each length, with that length."""
        digits = [(np.arange(0, self.low, self.digit_bits), self.digit_bits)] if self.low else []
        return digits + [(np.array([self.low]), 1)] * abs(self.top_sign)

    def cost(self, lengths: Indices) -> Indices:
        """Return the bytes that each party sends for each choosing number."""
        each = sum(len(at) * (bits * (_TRANSFER_BYTES + 16) - 16) for at, bits in self.groups)
        return each + lengths * sum(int((16 - at // 8).sum()) for at, _ in self.groups)


class _Plan(NamedTuple):
    """A product with one of its factors as the chooser."""

    chooser: Factor
    values: Ring
    runs: _Runs
    shape: Shape  # of the terms' sums
    axes: tuple[int, ...]  # that bring those into the product's order

    @property
    def split(self) -> _Split:
        return _Split.of(self.chooser, self.runs.lengths.mean())

    @property
    def costs(self) -> Indices:
        return self.split.cost(self.runs.lengths)


def multiply(
    link: Link, leads: bool, left: Factor, right: Factor, product: Product
) -> Generator[Message, Message, Ring]:
    """Return shares of a product of nonempty factors. Whichever makes it cheaper chooses."""
    plan = _cheaper_plan(left, right, product)
    bits, known = _bits(plan.chooser.share, plan.split, leads)
    out, values = np.zeros(plan.shape, ring.ELEMENT), _pairs(plan.values)
    flat = bits.reshape(-1, bits.shape[-1])
    for batch in _slices(plan.costs, _BATCH_BYTES):
        yield from _cross(link, flat[batch], plan.split, plan.runs.at(batch), values, _pairs(out))
    if plan.chooser is left:
        own = product(known, right.share)
    else:
        own = product(left.share, known if product is ring.multiply else known.T)
    return ring.add(own, out.transpose(plan.axes))


def _cheaper_plan(left: Factor, right: Factor, product: Product) -> _Plan:
    if product is ring.multiply:
        plans = _elementwise(left, right.share), _elementwise(right, left.share)
    else:
        upper = product is ring.upper_matmul
        plans = _by_rows(left, right.share, upper), _by_columns(left.share, right, upper)
    return min(plans, key=lambda plan: plan.costs.sum())


def _elementwise(chooser: Factor, other: Ring) -> _Plan:
    """Put the axes along which the chooser is repeated last, so that each of its runs is whole."""
    shape = np.broadcast_shapes(chooser.share.shape, other.shape)
    padded = (1,) * (len(shape) - chooser.share.ndim) + chooser.share.shape
    order = sorted(range(len(shape)), key=lambda axis: padded[axis] != shape[axis])
    values = np.broadcast_to(other, shape).transpose(order)
    length = values.size // chooser.share.size
    starts = np.arange(0, values.size, length)
    runs = _Runs(np.full(len(starts), length), starts, starts)
    return _Plan(chooser, values, runs, values.shape, tuple(map(order.index, range(len(shape)))))


def _by_rows(left: Factor, right: Ring, upper: bool) -> _Plan:
    """Let each number on the left multiply a row on the right."""
    width, (rows, terms) = right.shape[1], np.indices(left.share.shape).reshape(2, -1)
    first = np.minimum(rows, width) * upper
    runs = _Runs(width - first, terms * width + first, rows * width + first)
    return _Plan(left, right, runs, (len(left.share), width), (0, 1))


def _by_columns(left: Ring, right: Factor, upper: bool) -> _Plan:
    """Let each number on the right multiply a column on the left."""
    height, (columns, terms) = len(left), np.indices(right.share.T.shape).reshape(2, -1)
    lengths = np.minimum(columns + 1, height) if upper else np.full(len(columns), height)
    runs = _Runs(lengths, terms * height, columns * height)
    return _Plan(right.T, left.T, runs, (right.share.shape[1], height), (1, 0))


def _bits(share: Ring, split: _Split, leads: bool) -> tuple[Bits, Ring]:
    """Return the bits with which this party chooses, and the part of the factor that it knows."""
    offset = ring.integer(2 ** (split.low - 1) if split.top_sign < 0 else 0)
    share = np.array(ring.add(share, offset) if leads else share, order="C")
    content = share[..., np.newaxis].view(np.uint8)
    bits = np.unpackbits(content, -1, split.low + abs(split.top_sign), bitorder="little")
    if not split.top_sign:
        return bits, share
    low = ring.words(share) & ring.words(ring.integer(2**split.low - 1))
    top = np.where(bits[..., -1], ring.integer(split.top_sign * 2**split.low), ring.integer(0))
    return bits, ring.subtract(ring.add(ring.from_words(low[..., 0], low[..., 1]), top), offset)


class _Digits(NamedTuple):
    """Some digits of one length, each with its transfers and its run of terms."""

    bits: Bits
    shifts: Indices
    signs: Indices  # by which the sender multiplies its values
    runs: _Runs
    numbers: Indices  # of each one's first transfer
    chosen: Words
    keys: Words


def _cross(
    link: Link, bits: Bits, split: _Split, runs: _Runs, values: Words, out: Words
) -> Generator[Message, Message, None]:
    """Add shares of each party's digits times the other's values to `out`, in two turns."""
    parts = bits[:, : split.low], bits[:, split.low :]
    transfers = yield from link.extension.choose(np.concatenate([part.ravel() for part in parts]))
    chunks = list(_chunks(transfers, split, runs))
    sent: Message = []
    for digits in chunks:
        (lengths, sources, targets), shifts = digits.runs, digits.shifts
        leaves, levels = punctured.grow(link, digits.keys, digits.numbers)
        pads = link.as_sender(leaves, digits.numbers, lengths)
        sent += (
            levels,
            kernels.offer_terms(pads, lengths, shifts, targets, sources, digits.signs, values, out),
        )
    received = yield sent
    for digits, levels, terms in zip(chunks, received[::2], received[1::2], strict=True):
        lengths, _, targets = digits.runs
        named = digits.bits @ 2 ** np.arange(digits.bits.shape[1], dtype=np.uint8)
        leaves = punctured.regrow(link, digits.chosen, digits.numbers, named, levels)
        pads = link.as_chooser(leaves, digits.numbers, lengths)
        kernels.take_terms(pads, lengths, digits.shifts, targets, named, terms, out)


def _chunks(transfers: Transfers, split: _Split, runs: _Runs) -> Iterator[_Digits]:
    """Go through all digits, in the order of their transfers."""
    start = 0
    for places, depth in split.groups:
        weights = np.repeat(runs.lengths + 1, len(places)) * 2**depth
        for chunk in _slices(weights, _CHUNK_PADS):
            owners, place = np.divmod(np.arange(chunk.start, chunk.stop), len(places))
            span = slice(start, start := start + len(owners) * depth)
            bits, signs = transfers.choices[span].reshape(-1, depth), np.ones_like(owners)
            if places[0] == split.low:  # a XOR b is a + b (1 - 2a)
                signs = split.top_sign * (signs - 2 * bits[:, 0])
            yield _Digits(
                bits,
                places[place],
                signs,
                runs.at(owners),
                transfers.first + np.arange(span.start, span.stop, depth),
                transfers.chosen[span].reshape(-1, depth, 2),
                transfers.keys[span].reshape(-1, depth, 2),
            )


def _slices(weights: Indices, most: int) -> Iterator[slice]:
    """Divide some items into runs, none of which passes `most` by more than its last item."""
    before = (np.cumsum(weights) - weights) // most
    ends = [0, *(np.flatnonzero(np.diff(before)) + 1).tolist(), len(weights)]
    return (slice(*pair) for pair in pairwise(ends))


def _pairs(values: Ring) -> Words:
    return values.ravel().view(ring.WORD).reshape(-1, 2)
