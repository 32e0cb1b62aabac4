"""The disclosure check's rules for metrics: which to hide, and how coarsely to round the rest.

As in `privacy.disclosure.outside`, the first axis of a secret has an entry for each party, or a
single entry if every row is outside.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from unpooled.arrays import Floats
from unpooled.mpc.arithmetic import largest
from unpooled.mpc.functions import any_of
from unpooled.mpc.secret import Secret, concatenate
from unpooled.privacy.disclosure.dominance import Distributions, is_dominated
from unpooled.privacy.disclosure.outside import coarse_count, is_short, is_thin, outside_sizes
from unpooled.stats.calibration import CALIBRATION
from unpooled.stats.numbers import Numbers

STEPS_PER_UNIT = np.array([2, 5, 10, 20, 50, 100, 200, 500, 1000, 2000, 5000, 10_000])
_ROWS_PER_STEP = 1.25  # at least; with the gaps between the steps, about two on average
TIE_BREAK = 2.0**-14  # keeps the engine's last bits from deciding a figure that is on a threshold
SMALL_SPREAD = 4  # a row moves an AUC or a Brier score by about a quarter of what it moves a share


class Verdict(NamedTuple):
    hidden: Secret
    rows: Numbers  # a typical row moves the metric by the reciprocal of this


def steps_per_unit(rows: Numbers) -> Numbers:
    """Return the finest of `STEPS_PER_UNIT` that loses more than one of so many rows."""
    is_coarse_enough = rows[..., np.newaxis] > _ROWS_PER_STEP * STEPS_PER_UNIT[1:] - TIE_BREAK
    return (is_coarse_enough * np.diff(STEPS_PER_UNIT)).sum(axis=-1) + int(STEPS_PER_UNIT[0])


def reported_rows(sizes: Sequence[int], min_count: int) -> int:
    """Return the number of measured rows, rounded if some party has too few of them outside."""
    if min_count == 1 or len(sizes) == 1 or outside_sizes(sizes).min() >= min_count:
        return sum(sizes)
    return sum(coarse_count(size, min_count) for size in sizes)


def class_verdicts(
    tallies: Secret, rows: int, dominated: Secret | None, min_count: int
) -> dict[str, Verdict]:
    """Judge a classifier's metrics from each party's `class_tallies`.

    `dominated` tells for the log loss and the Brier score whether one outside row dominates it.
    """
    wrong, right = tallies[:, 0::2], tallies[:, 1::2]
    unnamed, named = (wrong + right)[:, :1], (wrong + right)[:, 1:]
    classes, of_named = named.shape[1], named.sum(axis=1)[:, np.newaxis]
    flagged = right[:, -1:] + wrong[:, 1:2]
    counts = concatenate([of_named - named, named, flagged, of_named - flagged], axis=1)
    short = is_short(counts, min_count)
    # If nearly all rows are of one class, even the accuracy would count the few others.
    in_some_class = any_of(short[: 2 * classes].reshape(2, classes), axis=1)
    uniform, small_class = in_some_class[0], in_some_class[1]
    one_sided = any_of(short[classes:]) if classes == 2 else small_class
    totals = named.sum(axis=0)
    smallest, positives = -largest(-totals), totals[-1]
    unbalanced = one_sided | is_thin(unnamed, min_count)[0]
    verdicts = {
        "accuracy": Verdict(uniform, rows),
        "balanced_accuracy": Verdict(unbalanced, classes * smallest),
        "precision": Verdict(one_sided, flagged.sum()),
        "recall": Verdict(one_sided, positives),
        "average_precision": Verdict(small_class, positives),
    }
    ranked = Verdict(small_class, SMALL_SPREAD * smallest)
    verdicts |= dict.fromkeys(("auc", "auc_low", "auc_high"), ranked)
    verdicts |= dict.fromkeys(CALIBRATION, Verdict(small_class, smallest))
    if dominated is not None:
        hidden = dominated | uniform
        verdicts["log_loss"] = Verdict(hidden[0], rows)
        verdicts["brier"] = Verdict(hidden[1], SMALL_SPREAD * rows)
    return verdicts


def figures_about_zero(squares: Floats, fourth_powers: Floats, rows: int) -> Floats:
    """Return a party's figures for `dominated_columns`, from sums of its squared errors or losses.

    They describe the values with either sign, so that a value's deviation is its own size.
    """
    squares, fourth_powers = squares / max(rows, 1), fourth_powers / max(rows, 1)
    tails = np.sqrt(fourth_powers) / np.where(squares > 0, squares, 1.0)
    return np.array([0 * squares, np.sqrt(squares), 0 * squares, tails])


def dominated_columns(figures: Secret, sizes: Sequence[int], least: Numbers) -> Secret:
    """Return 1 for each column whose sum of squares one outside row dominates.

    `figures` has each party's means, spreads and two `shape_of` figures, in a unit in which no mean
    square is over 1. A sum of squares under `least` is lost in the rounding, and so does not count.
    """
    engine, shift = figures.engine, (20 - sum(sizes).bit_length()) // 2
    counts = engine.constant(np.outer(sizes, np.ones(figures.shape[-1])), 0)
    means, spreads = (figures[:, k].scaled(shift) for k in range(2))
    per_outside = engine.constant(np.ones(counts.shape) / outside_sizes(sizes).clip(1)[:, None])
    parts = Distributions(counts, means, spreads, figures[:, 2:])
    return is_dominated(parts, per_outside, least * 4.0**shift)
