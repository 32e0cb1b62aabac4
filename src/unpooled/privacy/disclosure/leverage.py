"""Whether a model's columns single out one of some party's outside rows.

A row's leverage, from 0 to 1, says how nearly some combination of the columns is that row alone
(Hoaglin and Welsch, 1978). Leverage only falls as rows are added. So only a row that stands out in
its own party's table can stand out among the outside rows, and since leverages add up to the number
of columns, a party has few such candidates.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from unpooled.arrays import Flags, Floats, Indices
from unpooled.mpc import matrices, ring
from unpooled.mpc.arithmetic import clipped
from unpooled.mpc.secret import PRODUCT_BITS, Secret, concatenate, stack
from unpooled.privacy.disclosure.dominance import DOMINANT_SHARE
from unpooled.privacy.disclosure.outside import outside

_CANDIDATE = DOMINANT_SHARE - 0.01  # leaves room for the engine's rounding
# Along a direction of which the outside rows hold less than this, no row shows through the rounding
# of the estimates.
_INVISIBLE = 2.0**-20


class Candidates(NamedTuple):
    rows: Indices  # as many as can stand out in a table of this shape, by falling leverage
    outstanding: int  # how many of them do


def own_leverages(table: Floats, weights: Floats | None) -> Floats:
    """Return each row's leverage in a party's own standardised columns and a column of ones.

    A weighted fit sees the labels through the columns times the weights, so those are judged.
    """
    from scipy.linalg import orth

    table = np.column_stack([table, np.ones(len(table))])
    table *= 1.0 if weights is None else weights[:, np.newaxis]
    return np.square(orth(table, rcond=1e-10)).sum(axis=1) if len(table) else np.zeros(0)


def candidates_of(leverages: Floats, width: int) -> Candidates:
    """Find the rows that may be singled out, from their leverages in a party's own table."""
    most = math.floor(width / _CANDIDATE)
    return Candidates(np.argsort(-leverages)[:most], int((leverages > _CANDIDATE).sum()))


class Columns(NamedTuple):
    """The part that each column of a table plays."""

    shown: Flags  # its estimate is to be opened
    hidden: Flags  # it is fitted, and its estimate stays secret
    beside: Flags  # it is the label, the offset or the weights


class _OutsideRows:
    """Each party's Gram matrix, and the rows whose leverage is to be found among the others'."""

    def __init__(self, tables: Sequence[Secret], candidates: Sequence[Secret], size: int) -> None:
        half_bits = math.ceil(math.log2(size) / 2)
        grams = stack([matrices.gram(table) for table in tables]).scaled(-2 * half_bits)
        self._grams = grams.rounded(PRODUCT_BITS)
        self.pooled = self._grams.sum(axis=0).as_factor(PRODUCT_BITS)
        self._rows = concatenate(candidates).as_factor().scaled(-half_bits)
        self._owners = np.repeat(range(len(tables)), list(map(len, candidates)))

    def leverages(self, bases: Secret) -> tuple[Secret, Secret, Secret]:
        """Return, for each basis, the rows in it; and by party their directions and leverages."""
        parties, rows = len(self._grams), self._rows[np.newaxis][[0] * len(bases)]
        whitened = rows.times(bases, ring.matmul).as_factor()
        directions = by_party = whitened[:, np.newaxis][:, [0] * parties]
        is_outside = np.ones((1, len(self._owners)))
        if parties > 1:
            is_outside = 1.0 * (self._owners != np.arange(parties)[:, np.newaxis])
            directions = (by_party @ _outside_inverses(self._grams, bases)).as_factor()
        return whitened, directions, (by_party * directions).sum(axis=-1) * is_outside


def some_row_stands_out(tables: Sequence[Secret], size: int) -> Secret:
    """Return 1 if a row has a high leverage in all these columns, at half the cost of `Leverages`.

    Leverage only falls as columns are left out, so with a 0 no set of them singles a row out.
    """
    rows = _OutsideRows(tables, tables, size)
    basis = matrices.whitening(rows.pooled).factor[np.newaxis].as_factor()
    return (rows.leverages(basis)[2] > DOMINANT_SHARE).sum() > 0


class Leverages:
    """The leverage of each candidate among each other party's outside rows.

    The shown estimates depend on the rows through what the hidden columns leave of the shown ones
    (Frisch and Waugh, 1933). That is judged first, since a party can sometimes work a hidden
    estimate out from its own rows. Then the shown columns are judged with those beside them.
    """

    def __init__(
        self, tables: Sequence[Secret], candidates: Sequence[Secret], columns: Columns, size: int
    ) -> None:
        """Take each party's rows and candidates, in columns whose squares sum to about `size`."""
        rows = _OutsideRows(tables, candidates, size)
        self._pooled, self._columns, self._parties = rows.pooled, columns, len(tables)
        self._bases = _bases(self._pooled, columns)
        self._whitened, self._directions, leverages = rows.leverages(self._bases)
        limits = [DOMINANT_SHARE, DOMINANT_SHARE / 2, DOMINANT_SHARE]
        over = leverages[[0, 0, 1]] > np.reshape(limits, (3, 1, 1))
        mostly_terms = over[1] * over[2]
        self._by_terms, self._by_label = over[0] | mostly_terms, over[2] - mostly_terms

    def verdict(self) -> Secret:
        """Return whether the shown terms single out a row, and whether a column beside does."""
        return stack([self._by_terms.sum(), self._by_label.sum()]) > 0

    def blamed(self) -> Secret:
        """Flag the shown columns that have the largest parts in a singled row's leverage."""
        basis, whitened = self._bases[0], self._whitened[0]
        directions = (self._directions[0] * self._by_terms[..., np.newaxis]).sum(axis=0)
        coefficients = directions @ basis.T
        cells = whitened @ self._pooled.times(basis, ring.matmul).rounded().T
        shares = coefficients[:, self._columns.shown] * cells[:, self._columns.shown]
        shares = clipped(shares.rounded(), self._parties).as_factor()
        # The largest share is never under the mean that is weighted by the shares themselves.
        totals, squares = (x.sum(axis=1)[:, np.newaxis] for x in (shares, shares * shares))
        large = shares * totals > squares.scaled(-1) + 2.0**-12
        return large.sum(axis=0) > 0


def _bases(pooled: Secret, columns: Columns) -> Secret:
    """Return the two sets of combinations that are judged, each orthonormal over all rows."""
    shown, hidden, beside = columns
    kept = 1.0 * np.array([shown | hidden, shown | beside, *[hidden] * bool(hidden.any())])
    kept = kept[:, :, np.newaxis]
    factors = matrices.whitening(pooled * (kept * kept.transpose(0, 2, 1))).factor * kept
    factors = factors.as_factor()
    if not hidden.any():
        return factors
    nuisance = factors[2]
    products = _products(factors[[2, 2]], pooled[np.newaxis][[0, 0]], factors[[0, 2]]).rounded()
    # The factors are only nearly orthonormal, which would leave a trace of the hidden columns.
    inverse = matrices.inverse(products[1].scaled(-1), 0.25, 1e-9).matrix.scaled(-1)
    residual = factors[0] - nuisance @ (inverse @ products[0])
    return stack([residual.rounded(), factors[1]]).as_factor()


def _outside_inverses(grams: Secret, bases: Secret) -> Secret:
    """Invert each party's outside Gram matrix in each of the bases."""
    others = outside(grams).as_factor(PRODUCT_BITS)[np.newaxis][[0] * len(bases)]
    bases = bases[:, np.newaxis][:, [0] * len(grams)]
    damped = _products(bases, others, bases) + _INVISIBLE * np.eye(grams.shape[-1])
    return matrices.inverse(damped.scaled(-1), _INVISIBLE / 2, 1e-3).matrix.scaled(-1)


def _products(left: Secret, gram: Secret, right: Secret) -> Secret:
    """Return left.T @ gram @ right with the digits that nearly collinear columns need."""
    return left.mT.times(gram.times(right, ring.matmul).rounded(64), ring.matmul)
