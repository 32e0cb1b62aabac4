"""The others' labels, for an attacker who knows their features.

A label that the equations fix is claimed with certainty. That covers a person who is alone in a
cell, a knot for each row, a term with a spike at one person, and two models whose rows differ by
one. So are a few dozen 0/1 labels of which only one choice fits. Apart from that,
 every label gets a best guess, whose control is a plain prediction.
"""

from collections.abc import Iterator, Sequence
from itertools import groupby

import numpy as np

from unpooled.arrays import Floats
from unpooled.audit.attempt import OUT_OF_WORK, Allowance
from unpooled.audit.results.claims import Cell, Claim, Found, NotTried, cell_of, one_row
from unpooled.audit.results.equations import Equations
from unpooled.audit.results.leaf_equations import leaf_equations
from unpooled.audit.results.run import Seen
from unpooled.audit.results.score_equations import OpenedFit, unreadable
from unpooled.models.linear.predictor import LinearPredictor
from unpooled.models.trees.predictor import TreePredictor

_MOST_ROWS_EACH = 50  # an equation has some 20 bits, so it cannot tell more labels than this
_MOST_SEARCHED, _SEARCH_WORK = 40, 1e4  # outside rows, and the work for one choice of half of them
_SURE = 2.5  # standard errors that must fit into the margin of a claim


def linear_fits(seen: Seen) -> Iterator[Seen | NotTried]:
    """Yield each linear model of this analysis that gives equations, or why it gives none."""
    if not isinstance(seen.model.predictor, LinearPredictor) or seen.model.study.vertical:
        return
    for fit in (seen, *seen.refits):
        if reason := unreadable(fit):
            yield NotTried(reason)
        elif fit.outsiders:
            yield fit


def work_of(fit: Seen) -> float:
    return Equations.work(fit.model.schema.width + 1, fit.model.training.rows)


def from_singled_out(seen: Seen, allowance: Allowance) -> Found:
    for fit in linear_fits(seen):
        if isinstance(fit, NotTried):
            yield fit
        elif not allowance.spend(work_of(fit)):
            yield NotTried(OUT_OF_WORK)
        else:
            for row, label in _fixed(fit, OpenedFit(fit).equations()).items():
                yield Claim(fit.name, one_row(fit.name, row), [cell_of(fit, fit.label, label)])


def from_model_differences(every: Sequence[Seen], allowance: Allowance) -> Found:
    """Solve together all models of one outcome, and claim what none of them fixes alone."""

    def outcome(fit: Seen) -> str:
        label = fit.model.schema.label
        return repr((label.name, label.event, label.expression, label.bounds))

    fits = [fit for seen in every for fit in linear_fits(seen) if isinstance(fit, Seen)]
    for _, group in groupby(sorted(fits, key=outcome), outcome):
        if len(alike := list(group)) < 2:
            continue
        if not allowance.spend((1 + len(alike)) * sum(map(work_of, alike))):
            yield NotTried(OUT_OF_WORK)
            continue
        people = np.unique(np.concatenate([fit.granted.people for fit in alike]))
        places = [np.searchsorted(people, fit.granted.people) for fit in alike]
        parts = [OpenedFit(fit).equations() for fit in alike]
        fixed = _fixed(alike[0], Equations.joined(parts, places))
        for fit, part, own in zip(alike, parts, places, strict=True):
            for row in _fixed(fit, part):
                fixed.pop(own[row], None)
        for fit, own in zip(alike, places, strict=True):
            for row in np.flatnonzero(np.isin(own, list(fixed))).tolist():
                cell = cell_of(fit, fit.label, fixed.pop(own[row]))
                yield Claim(fit.name, one_row(fit.name, row), [cell])


def from_few_outsiders(seen: Seen, allowance: Allowance) -> Found:
    for fit in linear_fits(seen):
        if isinstance(fit, NotTried) or fit.outsiders > _MOST_SEARCHED or not _is_binary(fit):
            continue
        if not allowance.spend(work_of(fit) + _SEARCH_WORK * 2 ** (fit.outsiders / 2)):
            yield NotTried(OUT_OF_WORK)
        elif (labels := OpenedFit(fit).equations().searched()) is not None:
            for row, label in enumerate(labels):
                yield Claim(fit.name, one_row(fit.name, row), [cell_of(fit, fit.label, label)])


def from_known_features(seen: Seen, allowance: Allowance) -> Found:
    model = seen.model
    if not (model.study.supervised and seen.outsiders) or model.study.vertical:
        return
    scale, predictor, is_binary = seen.scale(seen.label), model.predictor, _is_binary(seen)
    if isinstance(predictor, TreePredictor):
        count, outputs = sum(map(len, predictor.trees)) // 2 + 1, len(predictor.start) or 1
    elif not is_binary or unreadable(seen):
        return
    else:
        count, outputs = model.schema.width + 1, 1
    if count * _MOST_ROWS_EACH < seen.outsiders:
        return
    if not allowance.spend(outputs * Equations.work(count, seen.outsiders, is_binary)):
        yield NotTried(OUT_OF_WORK)
        return
    is_tree = isinstance(predictor, TreePredictor)
    parts = leaf_equations(seen) if is_tree else [OpenedFit(seen).equations()]
    guesses = [part.chances() if is_binary else part.labels()[0] for part in parts]
    # A regression less one's own rows is the others' regression, which is meant to be learnt.
    predictions = [part.expected if is_tree else part.labels()[0] for part in parts]
    decided = (_decided(np.array(own), is_binary) for own in (guesses, predictions))
    for row, (guess, plain) in enumerate(zip(*decided, strict=True)):
        cell = Cell(seen.label, scale.nearest(guess), scale.nearest(plain), scale.margin)
        yield Claim(seen.name, one_row(seen.name, row), [cell])


def _is_binary(seen: Seen) -> bool:
    """Tell whether each output's label is 0 or 1."""
    scale = seen.scale(seen.label)
    return seen.model.study.classifies or (scale.step, scale.low, scale.high) == (1, 0, 1)


def _decided(by_output: Floats, is_binary: bool) -> list[float]:
    """Return each row's number, or its likeliest class."""
    if len(by_output) > 1:
        return list(map(float, by_output.argmax(axis=0)))
    return list(map(float, by_output[0] > 0.5 if is_binary else by_output[0]))


def _fixed(fit: Seen, equations: Equations) -> dict[int, float]:
    """Return, by row, the labels that the equations leave no doubt about."""
    (labels, errors), scale = equations.labels(), fit.scale(fit.label)
    # A column that hardly varies can be guessed without any equation.
    sure = (_SURE * errors <= scale.margin) & (_SURE * errors <= equations.spread)
    if scale.step:  # a label that could not be written so shows that the equations are wrong
        off_grid = np.abs(labels - np.rint(labels / scale.step) * scale.step)
        sure &= off_grid <= np.maximum(2 * _SURE * errors, scale.margin / 4)
    return {row: labels[row].clip(scale.low, scale.high) for row in np.flatnonzero(sure).tolist()}
