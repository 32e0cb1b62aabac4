"""The metrics of a model that predicts a number, worked out in secret. See `secure_validation`.

Labels and errors may be of any size, so each column is taken in a secret unit. The columns are the
label, the error, and the root of each further loss.
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from unpooled.arrays import Floats
from unpooled.errors import InputError
from unpooled.evidence import Validation
from unpooled.mpc.common_unit import common_unit, local_units
from unpooled.mpc.engine import Engine
from unpooled.mpc.exit import Figure, Findings, decide
from unpooled.mpc.floating import Floating, inverse_sqrt
from unpooled.mpc.functions import any_of
from unpooled.mpc.job import Inputs, Program
from unpooled.mpc.opened import ROW_COUNTS
from unpooled.mpc.secret import Secret, concatenate, stack
from unpooled.mpc.shares import Input
from unpooled.privacy.disclosure.dominance import shape_of
from unpooled.privacy.disclosure.outside import is_short, outside, outside_sizes
from unpooled.protocols import metric_check
from unpooled.protocols.validation_openings import HIDDEN_METRICS, HOLDOUT_METRICS
from unpooled.stats.links import LinkFunction
from unpooled.stats.metrics import r2
from unpooled.stats.moments import Moments
from unpooled.stats.own_columns import LARGEST
from unpooled.stats.tallies import Scored, row_losses

_DIGITS = 14  # binary ones, when the check is off
_LEAST_VARIANCE = 2.0**-40  # of labels that vary, beside their mean square
UNSEEN = 2.0**-10  # of a mean square; a sum of squares under this is lost in the rounding


class Squares(NamedTuple):
    """The sums of squares behind the metrics, with what the check needs to judge them."""

    sizes: Sequence[int]  # each party's number of rows
    sums: Secret  # for each party and column; the label's are about the joint mean
    exponents: Secret  # of each column's unit
    varied: Secret  # for each party, its rows besides those with its commonest label
    dominated: Secret | None  # for each column; None if the check is off


class ErrorMetrics(Program, frozen=True, kw_only=True):
    min_count: int
    losses: tuple[str, ...]

    def compute(self, engine: Engine, inputs: Inputs) -> Findings:
        engine.opened.enter(ROW_COUNTS)
        inputs = [party for party in inputs if party]
        sizes, unit = [len(party["rows"]) for party in inputs], common_unit(inputs)
        figures = stack([party["figures"] for party in inputs])
        scaled = (figures[:, :2] * unit.factors[:, np.newaxis]).rounded()
        counts, rows = np.array(sizes)[:, np.newaxis], max(sum(sizes), 1)
        parts = Moments(counts, scaled[:, 0], scaled[:, 1] ** 2)
        sums, dominated = parts.squares_about(parts.deviations_from(0).sum(axis=0) / rows), None
        if self.min_count > 1:
            figures = concatenate([scaled, figures[:, 2:]], axis=1)
            least = sums.sum(axis=0) / (rows / UNSEEN)
            dominated = metric_check.dominated_columns(figures, sizes, least)
        varied = stack([party["varied"] for party in inputs])
        squares = Squares(sizes, sums, unit.exponents, varied, dominated)
        return error_findings(squares, self.losses, self.min_count)


def error_findings(squares: Squares, losses: Sequence[str], min_count: int) -> Findings:
    """Return the metrics as roots, of which the first is that of the share left unexplained."""
    sizes, sums, exponents, varied, dominated = squares
    rows, totals = max(sum(sizes), 1), sums.sum(axis=0)
    inverses = inverse_sqrt(totals).fixed.as_factor()
    roots = (totals * inverses).rounded()
    values = concatenate([roots[1:2] * inverses[:1], roots[1:] / math.sqrt(rows)]).rounded()
    exponents = concatenate([exponents[1:2] - exponents[:1], exponents[1:]])
    is_constant = totals[:1] < rows * _LEAST_VARIANCE
    if dominated is None:
        hidden = np.full(len(values), not sum(sizes))
        hidden[0] |= decide(HIDDEN_METRICS, is_constant)[0]
        figure = Figure(HOLDOUT_METRICS, Floating(values, exponents), _DIGITS, hidden)
    else:
        unexplained = any_of(concatenate([is_constant, dominated[:2]]))[np.newaxis]
        flags = concatenate([unexplained, dominated[1:]]) | is_short(varied, min_count)
        steps = (values * _shares_of_two_rows(sizes, sums, inverses)).rounded()
        hidden = decide(HIDDEN_METRICS, flags)
        figure = Figure(HOLDOUT_METRICS, Floating(values, exponents), None, hidden, steps * steps)

    def result(opened: Floats) -> Validation:
        unexplained, error, *others = opened.tolist()
        found: Mapping[str, float] = {"rmse": error, "r2": r2(unexplained**2, 1)} | {
            name: root**2 for name, root in zip(losses, others, strict=True)
        }
        metrics = {name: None if math.isnan(value) else value for name, value in found.items()}
        return Validation(metric_check.reported_rows(sizes, min_count), metrics)

    return Findings.of(figure, result)


def _shares_of_two_rows(sizes: Sequence[int], sums: Secret, inverse_roots: Secret) -> Secret:
    """Return for each metric the share of its sums of squares that about two rows make up.

    One is a typical row, and one is outside the largest party, which alone can have made the
    typical row small by padding its table. The first metric is a ratio, so it takes an outside row
    from each of its sums.
    """
    party, others = int(np.argmax(sizes)), outside_sizes(sizes).clip(1)
    shares = (outside(sums)[party] * inverse_roots).rounded() * inverse_roots / float(others[party])
    return concatenate([shares[:1] + shares[1:2], shares[1:] + 1 / max(sum(sizes), 1)])


def error_inputs(scored: Scored, link: LinkFunction) -> tuple[dict[str, Input], Floats]:
    """Return what a party hands in of its held-out rows, and the unit of its error."""
    labels, rows = scored.truth, len(scored.truth)
    errors = np.vstack([labels - scored.scores[0], np.sqrt(row_losses(scored, 0, link).clip(0))])
    if not ((np.abs(errors) <= LARGEST).all() and (np.abs(labels) <= LARGEST).all()):
        raise InputError(
            f"A held-out label or error is beyond {LARGEST:.0e}, which would overflow secure "
            "computation. Correct any extreme cell, or leave its row out with --where."
        )
    mean, spread = (labels.mean(), labels.std()) if rows else (0.0, 0.0)
    shape = shape_of((labels - mean) / (spread or 1.0), np.array(rows))
    squares, fourth_powers = ((errors**power).sum(axis=1) for power in (2, 4))
    of_errors = metric_check.figures_about_zero(squares, fourth_powers, rows)
    figures = np.column_stack([np.append([mean, spread], shape), of_errors])
    units, inputs = local_units(np.hypot(*figures[:2]))
    figures[:2] /= units
    commonest = np.unique_counts(labels).counts.max(initial=0)
    varied = np.array(rows - commonest * (commonest > 1), np.float64)
    return inputs | {"figures": Input(figures), "varied": Input(varied, 0)}, units[1]
