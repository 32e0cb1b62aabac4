"""The whole rows of one or two outsiders, from a regression's figures and nothing else.

The estimates give as many equations as a row has cells, and the standard errors as many again. The
attacker searches for the rows that, with its own, would give those figures.
"""

from collections.abc import Iterator
from typing import Any, cast

import numpy as np
from scipy.optimize import least_squares

from unpooled.arrays import Floats
from unpooled.audit.attempt import OUT_OF_WORK, Allowance
from unpooled.audit.results.claims import Cell, Claim, Found, NotTried, Who, cell_of
from unpooled.audit.results.labels import linear_fits
from unpooled.audit.results.run import Seen
from unpooled.audit.results.score_equations import OpenedFit
from unpooled.models.linear.options import LinearStudy
from unpooled.schema.types import Category, Number

_STARTS, _STEPS = 30, 40
_ROUGHER = 0.1  # the standard errors are those of the last step but one, and so count for less
_FITS = 1e-3  # the most by which rows may miss the figures, in units of what one row changes


def from_small_site(seen: Seen, allowance: Allowance) -> Found:
    for fit in linear_fits(seen):
        if isinstance(fit, NotTried) or fit.outsiders > 1 + bool(fit.model.evidence.intervals):
            continue
        schema, study = fit.model.schema, cast(LinearStudy, fit.model.study)
        plain = all(type(feature) in (Number, Category) for feature in schema.features)
        if not plain or study.weights or study.offset or study.cluster or study.duration:
            yield NotTried("it serves only plain columns, with no weights, offset, cluster or time")
        elif not allowance.spend(_STARTS * _STEPS * (1e5 + schema.width**3) * schema.width):
            yield NotTried(OUT_OF_WORK)
        elif len(fit.own) > schema.width:
            anyone = _anyone(fit.name)
            for cells in _Search(fit).rows():
                whole = frozenset(cell.column for cell in cells)
                yield Claim(fit.name, anyone, cells, whole)


def _anyone(analysis: str) -> Who:
    return lambda truth: np.ones(len(truth[analysis]), bool)


class _Search:
    """The unknowns are each row's cells in the fitted columns, and then its label."""

    def __init__(self, seen: Seen) -> None:
        self._seen, self._fit, self._schema = seen, OpenedFit(seen), seen.model.schema
        self._free, self._design = self._fit.free, seen.own.design
        self._columns = np.flatnonzero(self._free[:-1])
        self._labels = seen.own.cells(seen.label)
        self._own = self._sums(self._design, self._labels)
        names = [*self._schema.encoded_names(), "(intercept)"]
        shown = {own.name: own.standard_error for own in seen.model.evidence.intervals or ()}
        self._errors = np.array([shown.get(name, np.nan) for name in names])[self._free]
        _, centre, scale = self._schema.scaling()
        units = np.diag(np.append(1 / scale, 1.0))
        units[-1, :-1] = -centre / scale
        self._units = units[np.ix_(self._free, self._free)]

    def rows(self) -> Iterator[list[Cell]]:
        """Yield the cells of the first rows that fit even when written as the columns are."""
        random, count = np.random.default_rng(0), self._seen.outsiders
        own = np.column_stack([self._design[:, self._columns], self._labels])
        fixed = self._seen.model.study.classifies  # then each start tries some classes
        for _ in range(_STARTS):
            start = own[random.choice(len(own), count, replace=False)]
            start[:, :-1] += 0.1 * random.normal(size=start[:, :-1].shape)

            def rows_of(unknowns: Floats, start: Floats = start) -> Floats:
                rows = unknowns.reshape(count, -1)
                return np.column_stack([rows, start[:, -1]]) if fixed else rows

            with np.errstate(all="ignore"):
                found = least_squares(
                    lambda unknowns, rows_of=rows_of: self._misses(rows_of(unknowns)),
                    (start[:, :-1] if fixed else start).ravel(),
                    x_scale="jac",
                    max_nfev=_STEPS,
                )
                cells, rows = zip(*map(self._written, rows_of(found.x)), strict=True)
                if np.abs(self._misses(np.array(rows))).max() < _FITS:
                    yield from cells
                    return

    def _misses(self, rows: Floats) -> Floats:
        """Return by how much the model's figures differ from those that these rows would give."""
        model, fit, count = self._seen.model, self._fit, self._seen.model.training.rows
        design = self._completed(rows)
        loss, gradient, hessian, outer, *more = map(
            np.add, self._own, self._sums(design, rows[:, -1])
        )
        pull, ridges = (part[self._free] for part in fit.penalty(count, self._spreads(design)))
        scale = 2 * loss / (count - len(gradient)) if fit.objective.loss.has_scale else 1.0
        misses = [((gradient + pull) / np.sqrt(scale))[~fit.hidden[self._free]]]
        if more and model.training.dispersion:  # which was fitted with the weights
            slope, curvature, mixed = more
            hessian -= np.outer(mixed, mixed) / curvature
            misses.append(np.array([slope]) / np.sqrt(abs(curvature) / count))
        if len(rows) > 1:
            inverse = self._units @ np.linalg.pinv(hessian + np.diag(ridges), hermitian=True)
            is_robust = cast(LinearStudy, model.study).errors == "robust"
            variances = np.sum(
                inverse @ (outer if is_robust else scale * hessian) * inverse, axis=1
            )
            changes = count * np.log(variances / self._errors**2)
            misses.append(_ROUGHER * changes[~np.isnan(self._errors)])
            if model.training.objective is not None and not fit.objective.loss.has_parameter:
                misses.append(np.array([loss - count * model.training.objective]) / scale)
        return np.asarray(np.nan_to_num(np.concatenate(misses), nan=1e6).clip(-1e6, 1e6))

    def _sums(self, design: Floats, labels: Floats) -> tuple[Any, ...]:
        """Return these rows' loss, gradient, Hessian, and sum of the gradients' squares.

        For a dispersion, its two derivatives and the mixed ones follow.
        """
        loss, slopes, curvatures, *more = self._fit.derivatives(design @ self._fit.weights, labels)
        used = design[:, self._free].T
        sums = loss.sum(), used @ slopes, (used * curvatures) @ used.T, (used * slopes**2) @ used.T
        return (*sums, more[0].sum(), more[1].sum(), used @ more[2]) if more else sums

    def _spreads(self, design: Floats) -> Floats | float:
        study = cast(LinearStudy, self._seen.model.study)
        if not (study.alpha and study.standardize):
            return 1.0
        numbers = np.append(~self._schema.one_hot(), False)
        return np.where(numbers, np.vstack([self._design, design]).std(axis=0), 1.0)

    def _completed(self, rows: Floats) -> Floats:
        design = np.zeros((len(rows), len(self._free)))
        design[:, self._columns], design[:, -1] = rows[:, :-1], 1.0
        return design

    def _written(self, row: Floats) -> tuple[list[Cell], Floats]:
        """Round a row to cells that could be in the table. Return those, and that row."""
        seen, (encoded,), cells = self._seen, self._completed(row[np.newaxis]), []
        for feature, span in self._schema.spans():
            if isinstance(feature, Category):
                encoded[span] += ~self._free[span] * (1 - encoded[span].sum())
                encoded[span] = np.eye(feature.width)[place := encoded[span].argmax()]
                level = feature.encoded_names()[place][len(feature.name) + 1 :]
                cells.append(cell_of(seen, feature.name, level))
            elif isinstance(feature, Number):
                value = encoded[span.start] * feature.scale + feature.centre
                cells.append(cell_of(seen, feature.name, value))
                encoded[span] = (float(cells[-1].value) - feature.centre) / feature.scale
        cells.append(cell_of(seen, seen.label, row[-1]))
        return cells, np.append(encoded[self._columns], cells[-1].value)
