"""Secret tables of many rows, which are worked out and used a chunk of rows at a time."""

import operator
from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce
from itertools import chain

import numpy as np

from unpooled.arrays import Floats
from unpooled.mpc import ring, scratch
from unpooled.mpc.masked import Masked
from unpooled.mpc.ring import Ring
from unpooled.mpc.schedule import later
from unpooled.mpc.scratch import chunks
from unpooled.mpc.secret import Secret, concatenate

Work = Callable[[slice], Secret]


def summed(shape: ring.Shape, work: Work) -> Secret:
    """Add up what `work` gives for each chunk of a table of this shape."""
    return reduce(operator.add, map(work, chunks(*shape)))


def stacked(shape: ring.Shape, work: Work, as_factor: bool = False, axis: int = 0) -> Secret:
    """Join the rows that `work` gives for each chunk of a table of this shape.

    With `axis` 1, it gives them transposed, and so is the result. A large result lies on disk, and
    has no range. It takes no more turns than one in memory.
    """
    parts: Iterator[tuple[slice, Secret]] = ((block, work(block)) for block in chunks(*shape))
    if as_factor:
        parts = ((block, part.as_factor(part.bits)) for block, part in parts)
    block, first = next(parts)
    parts, rows, width = chain([(block, first)], parts), shape[0], first.shape[1 - axis]
    if rows * width <= scratch.MOST_IN_MEMORY or first.prepared is not None:
        found = [part for _, part in parts]
        return concatenate(found, axis) if len(found) > 1 else first
    engine, bits, size = first.engine, first.bits, (width, rows) if axis else (rows, width)
    shares = _Filling(size, ring.ELEMENT if engine.holds else ring.ABSENT, axis)
    opened = _Filling(size, ring.ELEMENT, axis) if as_factor and first.masked else None
    for block, part in parts:
        assert part.bits == bits
        shares.put(block, part.share)
        if opened:
            assert part.masked and part.masked.plain
            opened.put(block, part.masked.plain.arrays[0])
    form = Masked([opened.whole()].copy, has_mask=True) if opened else None
    return Secret(engine, shares.whole(), bits, masked=form)


def combined(weights: Floats, factor: Secret, bits: int) -> Secret:
    """Return `weights @ factor` for public weights, which are given so many fraction bits.

    The factor must have been opened under a mask of its own. The result is then a factor too.
    """
    assert factor.masked is None or not factor.masked.factors
    moved = factor.rearranged(partial(ring.matmul, ring.encode(weights, bits)))
    moved.bits, moved.range, moved.binary, moved.most_bits = factor.bits + bits, None, False, None
    return moved


def rows_of(parts: Sequence[Secret], block: slice) -> Secret:
    """Return some rows of tables that lie on top of each other, and copy no others."""
    starts = np.cumsum([0, *map(len, parts)]).tolist()
    return concatenate(
        [
            part[max(block.start - start, 0) : max(block.stop - start, 0)]
            for part, start in zip(parts, starts, strict=False)
        ]
    )


def settled(secret: Secret) -> Secret:
    """Return a secret that keeps none of the values from which it was worked out in memory."""
    return Secret(secret.engine, secret.share, secret.bits, secret.range)


class _Filling:
    def __init__(self, shape: ring.Shape, dtype: np.dtype[np.void], axis: int) -> None:
        self._array, self._done, self._axis = scratch.array(shape, dtype), list[Ring](), axis

    def put(self, block: slice, values: Ring) -> None:
        self._done.append(later(partial(self._put, block), values, shape=self._array.shape))

    def whole(self) -> Ring:
        return later(lambda array, *_: array, *self._done, shape=self._array.shape)

    def _put(self, block: slice, values: Ring) -> Ring:
        self._array[(slice(None), block) if self._axis else block] = values
        return self._array
