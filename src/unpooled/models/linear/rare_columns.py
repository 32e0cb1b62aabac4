"""Encoded columns that rest on fewer than `min_count` rows. Nothing here is sent."""

import numpy as np

from unpooled.arrays import Floats, Indices
from unpooled.models.linear.design import Design
from unpooled.models.linear.task import Task


def rare_here(task: Task) -> Indices:
    """The levels that a few of this party's rows hold, and the numbers in which a few differ."""
    rows, fewest = task.rows, task.study.min_count
    if not len(rows):
        return np.empty(0, np.intp)
    # A value that all but a few rows share is the commonest among twice that few.
    head = rows.view(slice(0, min(2 * fewest, len(rows)))).dense()
    usual = np.where(
        task.contrasts.levels(head.shape[1]), 0.0, [_mode(column) for column in head.T]
    )
    differing = np.zeros(len(usual), np.intp)
    for part in rows.in_chunks(2 * len(usual)):
        differing += np.count_nonzero(part.dense() != usual, axis=0)
    return np.flatnonzero((differing > 0) & (differing < fewest))


def _mode(values: Floats) -> float:
    distinct, counts = np.unique(values, return_counts=True)
    return float(distinct[counts.argmax()])


def rare_in_all(design: Design, nonzero: Floats) -> tuple[int, ...]:
    """The levels that few pooled rows hold, and the numbers that few fill or, as flags, raise.

    `nonzero` counts the rows in which each of a formula's terms is not 0.
    """
    if design.support is None or design.schema.fourier:
        return ()
    shares = indicator_shares(design)
    flag = ~design.schema.one_hot() & ~np.isnan(shares)
    fewer = np.rint(design.support * np.minimum(shares, 1 - shares))
    support = np.minimum(np.where(flag, fewer, design.support), nonzero)
    return tuple(np.flatnonzero(support < design.task.study.min_count).tolist())


def indicator_shares(design: Design) -> Floats:
    """The share of ones in each level, and in each number with a 0/1 flag's moments; else NaN."""
    assert design.support is not None
    task, (_, centre, scale) = design.task, design.schema.scaling()
    mean = (task.statistics.mean * scale + centre).clip(0, 1)
    variance = task.statistics.variance * scale**2 * task.total_rows / np.maximum(design.support, 1)
    flag = (variance > 0) & np.isclose(variance, mean * (1 - mean), rtol=1e-6, atol=0)
    return np.where(flag | design.schema.one_hot(), mean, np.nan)
