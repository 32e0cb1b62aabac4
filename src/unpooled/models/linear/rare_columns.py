"""Encoded columns that rest on fewer than `min_count` rows. Nothing here is sent."""

import numpy as np

from unpooled.arrays import Floats, Indices
from unpooled.models.linear.design import Design
from unpooled.models.linear.options import LinearStudy
from unpooled.models.linear.task import Task
from unpooled.privacy.guard.advice import rare_level_warning
from unpooled.privacy.guard.hessians import rare_columns
from unpooled.protocols.party import Party


def rare_here(task: Task) -> Indices:
    """Find the columns for whose sake this party's guard would let no Hessian out."""
    levels = task.contrasts.levels(task.rows.features.shape[1])
    return rare_columns(task.rows, levels, task.study.min_count)


def warn_of_rare_columns(party: Party[LinearStudy], design: Design, lost: str) -> None:
    """Tell this party before training if its guard will refuse the Hessian."""
    if party.gate.withholds and not design.schema.fourier and len(rare := rare_here(design.task)):
        names = [design.schema.encoded_names()[k] for k in rare]
        fewest = party.study.min_count
        party.listener.warn(rare_level_warning(party.name, names, fewest, lost, design.mpc_advice))


def rare_in_all(design: Design, nonzero: Floats) -> tuple[int, ...]:
    """Find the columns that rest on few pooled rows: rare levels, sparse numbers and flags.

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
    """Return the share of ones in each level, and in each number that looks 0/1; else NaN."""
    assert design.support is not None
    task, (_, centre, scale) = design.task, design.schema.scaling()
    mean = (task.statistics.mean * scale + centre).clip(0, 1)
    variance = task.statistics.variance * scale**2 * task.total_rows / np.maximum(design.support, 1)
    flag = (variance > 0) & np.isclose(variance, mean * (1 - mean), rtol=1e-6, atol=0)
    return np.where(flag | design.schema.one_hot(), mean, np.nan)
