"""What the guard needs in order to judge a Hessian, or the products behind robust errors."""

from collections.abc import Callable, Iterator

import numpy as np

from unpooled.arrays import Flags, Floats, Indices
from unpooled.arrays.rows import Rows
from unpooled.privacy.guard.leverage import weighted_leverage


def rare_columns(rows: Rows, levels: Flags, fewest: int) -> Indices:
    """Find the levels that only a few rows hold, and the numbers in which only a few differ."""
    if not len(rows):
        return np.empty(0, np.intp)
    # A value that all but a few rows share is the commonest among twice that few.
    head = rows.view(slice(0, min(2 * fewest, len(rows)))).dense()
    usual = np.where(levels, 0.0, [_mode(column) for column in head.T])
    differing = np.zeros(len(usual), np.intp)
    for part in rows.in_chunks(2 * len(usual)):
        differing += np.count_nonzero(part.dense() != usual, axis=0)
    return np.flatnonzero((differing > 0) & (differing < fewest))


def hessian_leverage(rows: Rows, curvatures: Floats) -> Floats:
    """Return each row's leverage in the Hessian that these curvatures give."""

    def weighted_tables() -> Iterator[Floats]:
        start = 0
        for part in rows.in_chunks(2 * rows.width + 8):
            weights = curvatures[start : (start := start + len(part))]
            yield part.with_ones() * np.sqrt(weights.clip(min=0))[:, np.newaxis]

    return np.concatenate(list(weighted_leverage(weighted_tables)))


def weights_in_products(
    slopes: Floats, residuals: Callable[[], Iterator[Floats]], clusters: Indices | None
) -> Floats:
    """Return each row's weight in the products of the score residuals, and then its leverage."""
    leverage = np.concatenate(list(weighted_leverage(residuals)))
    if clusters is None:
        return np.vstack([slopes**2, leverage])
    return np.vstack([slopes * np.bincount(clusters, slopes)[clusters], leverage[clusters]])


def _mode(values: Floats) -> float:
    distinct, counts = np.unique(values, return_counts=True)
    return float(distinct[counts.argmax()])
