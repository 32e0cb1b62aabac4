"""Metrics on the held-out rows of split columns, whose scores stay secret.

Who sends what: each party hands in shares of its part of each held-out row's score, and the label's
holder shares of the labels. The engine tallies the rows, as a party does that holds whole ones.

Who learns what: as in `secure_validation`, with every row outside.

Assumes: as for `protocols.secure`.
"""

from collections.abc import Sequence
from typing import Any, cast

import numpy as np
from scipy.special import xlogy

from unpooled.arrays import Floats
from unpooled.evidence import Validation
from unpooled.mpc.common_unit import common_unit, local_units
from unpooled.mpc.engine import Engine
from unpooled.mpc.exit import Findings
from unpooled.mpc.functions import clip, exp
from unpooled.mpc.job import Inputs, Program
from unpooled.mpc.opened import ROW_COUNTS
from unpooled.mpc.secret import Secret, concatenate, stack
from unpooled.mpc.shares import Input, RowInput
from unpooled.privacy.disclosure.dominance import DOMINANT_SHARE
from unpooled.protocols.party import Party
from unpooled.protocols.secure import securely
from unpooled.protocols.secure_calibration import LARGEST_SCORE, secret_score_equations
from unpooled.protocols.secure_class_metrics import UNSEEN_LOSS, ClassMetrics
from unpooled.protocols.secure_error_metrics import Squares, error_findings
from unpooled.protocols.secure_validation import warn_of_hidden
from unpooled.protocols.split_scores import (
    Part,
    Work,
    check_scores,
    joint_scores,
    leads_of,
    marked,
)
from unpooled.stats import numbers
from unpooled.stats.links import LOG, LOGIT, LinkFunction
from unpooled.stats.tallies import class_losses, loss_names

_MOST_UNITS = 2.0**11  # of a count's error; the squares of a million can be added up


class SplitClassMetrics(ClassMetrics, frozen=True, kw_only=True):
    def compute(self, engine: Engine, inputs: Inputs) -> Findings:
        engine.opened.enter(ROW_COUNTS)
        scores, dominated = joint_scores(inputs), None
        (is_class,) = (party["classes"] for party in inputs if "classes" in party)
        (rows, classes), by_score = is_class.shape, [is_class]
        table = {"tallies": _tallies(scores, is_class)}
        if self.losses:
            log_odds = clip(scores, -LARGEST_SCORE, LARGEST_SCORE).rounded()
            probabilities, minus_logs = _probabilities(log_odds.T)
            losses = class_losses(probabilities, minus_logs, is_class.T).T.rounded()
            table["losses"] = losses.sum(axis=0)
            dominated = _is_dominated(losses, UNSEEN_LOSS) if self.min_count > 1 else None
            if classes == 2:
                table |= secret_score_equations(log_odds, is_class)
                by_score.append((probabilities[1] * is_class.sum(axis=1))[:, np.newaxis])
        if classes > 2:
            return self.findings([table], [rows], [], dominated)
        table |= {"scores": scores.scaled(scores.bits), "by score": concatenate(by_score, axis=1)}
        return self.findings([table], [rows], [1] * rows, dominated)


class SplitErrorMetrics(Program, frozen=True, kw_only=True):
    min_count: int

    def compute(self, engine: Engine, inputs: Inputs) -> Findings:
        engine.opened.enter(ROW_COUNTS)
        unit, parts = common_unit(inputs), stack([party["errors"] for party in inputs])
        values = (parts * unit.factors[:, np.newaxis]).sum(axis=0).rounded()
        deviations = concatenate([values[:, :1] - values[:, :1].mean(), values[:, 1:]], axis=1)
        return _error_metrics(deviations * deviations, unit.exponents, inputs, self.min_count, ())


class SplitCountMetrics(Program, frozen=True, kw_only=True):
    """The holder hands in each count, with what follows from it alone, and the counts' unit."""

    min_count: int

    def compute(self, engine: Engine, inputs: Inputs) -> Findings:
        engine.opened.enter(ROW_COUNTS)
        (holder,) = (party for party in inputs if "counts" in party)
        scores, counts = joint_scores(inputs).rounded()[:, 0], holder["counts"][:, 0]
        means = exp(scores.bounded).unbounded.rounded()
        deviances = 2 * (holder["counts"][:, 1] - counts * scores + means)
        terms = stack([counts - counts.mean(), counts - means, deviances], axis=1).rounded()
        terms = (terms * holder["per unit"]).rounded()
        squares = terms[:, :2].checked(-_MOST_UNITS, _MOST_UNITS).unbounded ** 2
        exponents = holder["root of unit"] * np.array([2, 2, 1])
        losses = concatenate([squares, terms[:, 2:]], axis=1)
        return _error_metrics(losses, exponents, inputs, self.min_count, loss_names(0, LOG))


def _error_metrics(
    squares: Secret, exponents: Secret, inputs: Inputs, min_count: int, losses: Sequence[str]
) -> Findings:
    """Return the metrics from each row's squared deviation, squared error and further losses."""
    varied, dominated = cast(Engine, squares.engine).constant([0], 0), None
    if min_count > 1:
        (codes,) = (party["label codes"] for party in inputs if "label codes" in party)
        varied, dominated = (
            min_count * _varies(codes, min_count)[np.newaxis],
            _is_dominated(squares, 0.0),
        )
    found = Squares([len(squares)], squares.sum(axis=0)[np.newaxis], exponents, varied, dominated)
    return error_findings(found, losses, min_count)


async def validate_split_columns(
    party: Party[Any], part: Part, truth: Floats | None, classes: int, link: LinkFunction
) -> Validation:
    """Return the metrics from this party's `part` of the scores. One party has the `truth`."""
    fewest, about = party.study.min_count, "secret shares of its part of each held-out row's score"
    if classes:
        losses, labels = loss_names(classes, link) if link is LOGIT else (), {}
        if truth is not None:
            labels["classes"] = RowInput(1.0 * (truth[:, np.newaxis] == np.arange(classes)), 0)
        work = part.as_scores(SplitClassMetrics(min_count=fewest, losses=losses), labels)
    elif link is LOG:
        counts = {} if truth is None else _count_inputs(truth)
        work = part.as_scores(SplitCountMetrics(min_count=fewest), counts)
    else:
        work = _error_work(SplitErrorMetrics(min_count=fewest), part, truth)
    about += "" if truth is None else ", and of the labels"
    validation = await securely(party, *work, Validation, about, part.matched)
    warn_of_hidden(party, validation.metrics)
    return validation


def _error_work(program: Program, part: Part, truth: Floats | None) -> Work:
    """Hand in a party's part of each label and of each error. Only one party has the labels."""
    labels = np.zeros(len(part.scores)) if truth is None else truth
    values = np.column_stack([labels - labels.mean(), labels - part.scores[:, 0]])
    check_scores(values)
    sizes = np.sqrt(np.square(values).mean(axis=0))
    units, inputs = local_units(sizes + np.array([0, part.secret.size if part.secret else 0]))
    inputs |= {} if truth is None else _label_codes(truth)
    return part.work(
        program, inputs | {"errors": RowInput(values / units)}, "errors", -1 / units[1]
    )


def _count_inputs(counts: Floats) -> dict[str, Input]:
    """Hand in the counts, their part of Poisson's deviance, and a power of four as their unit."""
    saturated = xlogy(counts, counts) - counts
    root = np.ceil(np.log2(np.square(counts).mean().clip(min=1)) / 4)
    return _label_codes(counts) | {
        "counts": RowInput(np.column_stack([counts, saturated])),
        "per unit": Input(np.array([4.0**-root])),
        "root of unit": Input(np.array([root]), 0),
    }


def _label_codes(labels: Floats) -> dict[str, Input]:
    codes = np.unique_inverse(labels).inverse_indices.astype(np.float64)
    return {"label codes": RowInput(codes[:, np.newaxis], 0)}


def _varies(codes: Secret, min_count: int) -> Secret:
    """Return 1 if `min_count` rows differ from the commonest code.

    If fewer do, that code is among the first `min_count`.
    """
    gaps = codes - codes[:min_count].T
    alike = ((gaps < 1) - (gaps < 0)).sum(axis=0)
    return (alike > len(codes) - min_count).sum() < 1


def _tallies(scores: Secret, is_class: Secret) -> Secret:
    """Count the wrong and the right predictions, in the order of `class_tallies`."""
    rows, classes = is_class.shape
    predicted = marked(scores > 0 if classes == 2 else leads_of(scores).classes, classes)
    sizes, right = is_class.sum(axis=0), (is_class * predicted).sum(axis=0)
    unknown = rows - sizes.sum()[np.newaxis]
    return concatenate([unknown, 0 * unknown, stack([sizes - right, right], axis=1).reshape(-1)])


def _probabilities(log_odds: Secret) -> tuple[Secret, Secret]:
    """Return the classes' probabilities along the first axis, and minus their logarithms."""
    if len(log_odds) > 1:
        return numbers.softmax(log_odds)
    probability, softplus = numbers.logistic(log_odds)
    minus_logs = concatenate([softplus, softplus - log_odds])
    return concatenate([1 - probability, probability]), minus_logs


def _is_dominated(terms: Secret, least: float) -> Secret:
    """Return 1 for each column in whose sum one row dominates, unless that is under `least`."""
    total = terms.sum(axis=0)
    return ((terms > total * DOMINANT_SHARE).sum(axis=0) > 0) & (total > least)
