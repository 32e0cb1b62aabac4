"""A trained linear model: weights on the encoded columns, or on their Fourier features."""

from collections.abc import Mapping
from typing import Any, Self, cast

import msgspec
import numpy as np

from unpooled.arrays import Features, Floats, Indices
from unpooled.models.expression import Affine, Cosines
from unpooled.models.linear.design import outputs_of
from unpooled.models.linear.options import LinearStudy
from unpooled.models.predictor import Bars, ModelRecord, Predictor, ResultTable
from unpooled.schema.encode import Warn, offsets_of, unscaled
from unpooled.schema.scaling import has_gaps, transform
from unpooled.schema.types import Category, Number, Schema
from unpooled.study.base import Study
from unpooled.tables.table import Matrix, Table
from unpooled.text import counted, listed

_BLOCK_CELLS = 20_000_000
_ROUNDING = 1e-12  # a weight this small beside the largest is shown as 0
_MOST_BARS = 20


class _Stored(msgspec.Struct):
    schema: Schema
    weights: list[list[float | None]]  # None: hidden
    intercepts: list[float]


class LinearPredictor(Predictor, frozen=True, kw_only=True):
    weights: Floats  # a row for each output, its intercept last
    hidden: tuple[int, ...] = ()  # the columns whose weights were never opened, and are stand-ins

    @classmethod
    def hiding(cls, schema: Schema, weights: Floats, hidden: tuple[int, ...]) -> Self:
        """Make a predictor in which a hidden level counts as unseen, and any other term as 0."""
        weights = weights.copy()
        weights[:, list(hidden)] = 0.0
        for feature, span in schema.spans():
            if isinstance(feature, Category) and feature.other:
                levels = [k for k in hidden if span.start <= k < span.stop]
                weights[:, levels] = weights[:, [span.stop - 1]]
        return cls(schema=schema, weights=weights, hidden=hidden)

    def scores(self, table: Table | Matrix, study: Study, warn: Warn) -> Floats:
        schema, features = self.schema, unscaled(table, self.schema, warn)
        if study.missing == "drop" and has_gaps(features):
            gaps = counted(int(np.isnan(features).any(axis=1).sum()), "row")
            warn(f"{table.source}: {gaps} with a missing number, which became the training mean.")
        if self.hidden:
            self._warn_of_hidden(table.source, features[:, list(self.hidden)], warn)
        dense = schema.fourier or isinstance(features, np.ndarray)
        step = max(1, _BLOCK_CELLS // schema.inputs) if dense else table.n_rows
        blocks = (features[start : start + step] for start in range(0, table.n_rows, step))
        products = np.vstack([transform(b, schema) @ self.weights[:, :-1].T for b in blocks])
        if (offsets := offsets_of(table, schema)) is not None:
            products += offsets[:, np.newaxis]
        return np.asarray(products + self.weights[:, -1] + schema.label.centre)

    def _warn_of_hidden(self, source: str, columns: Features, warn: Warn) -> None:
        held = np.nan_to_num(columns if isinstance(columns, np.ndarray) else columns.toarray()) != 0
        names, is_level = np.array(self.schema.encoded_names()), self.schema.one_hot()
        effects = {
            True: "Such a level counts as an unseen one.",
            False: "The predictions leave such a term out.",
        }
        for kind, effect in effects.items():
            if (found := held & (is_level[list(self.hidden)] == kind)).any():
                rows = counted(int(found.any(axis=1).sum()), "row")
                terms = listed(names[list(self.hidden)][found.any(axis=0)].tolist())
                warn(f"{source}: {rows} with {terms}, of which the weight is hidden. {effect}")

    def coefficients(self) -> tuple[Floats, Floats]:
        """Return coefficients and intercepts in original units, or on an RBF kernel's features."""
        coefficients = self.weights[:, :-1].copy()
        intercepts = self.weights[:, -1] + self.schema.label.centre
        if self.schema.fourier is None:
            scaling = self.schema.scaling()
            coefficients /= scaling.scale
            intercepts -= coefficients @ scaling.centre
        return coefficients, intercepts

    def figures(self, model: ModelRecord) -> dict[str, Any]:
        """Return the columns, coefficients and intercepts to show, with None where suppressed."""
        values, intercepts = self.coefficients()
        if cast(LinearStudy, model.study).standardize:  # so that the weights are of like sizes
            rounding = _ROUNDING * np.abs(self.weights).max(axis=1)
            values[np.abs(self.weights[:, :-1]) < rounding[:, np.newaxis]] = 0.0
            intercepts[np.abs(intercepts) < rounding] = 0.0
        shown = values.astype(object)
        shown[:, list(model.evidence.rare)] = None
        if model.training.unvaried:  # whose weights stand for infinity
            shown[:, np.isin(self.schema.encoded_names(), model.training.unvaried)] = None
        too_few = not model.training.dp and model.training.rows < model.study.min_count
        too_few |= model.evidence.averaged  # then it is not the pooled table's
        return {
            "columns": None if self.schema.fourier else self.schema.encoded_names(),
            "coefficients": shown.tolist(),
            "intercepts": [None if too_few else value for value in intercepts.tolist()],
        }

    def tables(self, model: ModelRecord) -> list[ResultTable]:
        schema = self.schema
        if model.evidence.intervals:  # which show the same coefficients
            return []
        if schema.fourier:
            legend = "The weights belong to Fourier features, not columns."
            return [ResultTable("Coefficients", [], [], legend)]
        names, values, intercepts = self.figures(model).values()
        heads = schema.label.classes if len(intercepts) > 1 else ["coefficient"]
        rows = [
            *zip(map(model.naming.term, names), *values, strict=True),
            ("(intercept)", *intercepts),
        ]
        dated = any(isinstance(feature, Number) and feature.date for feature in schema.features)
        legend = ("A date counts as days since 1970-01-01. " if dated else "") + model.suppression()
        title = "Coefficients, in original units"
        return [ResultTable(title, ["column", *heads], rows, legend.strip())]

    def bars(self, model: ModelRecord) -> Bars | None:
        if self.schema.fourier or len(self.weights) > 1:
            return None
        weights, names = self.weights[0, :-1], self.schema.encoded_names()
        maybe_empty = self.schema.unnamed_levels() if model.training.dp else []
        order = np.argsort(-np.abs(weights))
        order = order[~np.isin(order, [*model.evidence.rare, *maybe_empty])][:_MOST_BARS]
        scaled = (self.schema.scaling().scale != 1).any()
        unit = " for one standard deviation, or for the level" if scaled else ""
        caption = "The largest weights, on the encoded columns."
        if maybe_empty:
            caption += (
                " Those of missing and other levels are not drawn: under dp they are noise if"
                " nobody holds such a level."
            )
        values = weights[order].tolist()
        terms = [model.naming.term(names[k]) for k in order]
        return Bars(terms, values, f"change in score{unit}", caption)

    def reordered(self, order: Indices) -> Self:
        weights = self.weights[order] if len(order) > 2 else -self.weights
        return msgspec.structs.replace(self, weights=weights)

    def graph(self) -> Affine:
        weights, intercepts = self.weights[:, :-1], self.weights[:, -1] + self.schema.label.centre
        if (fourier := self.schema.fourier) is None:
            return Affine(weights, intercepts)
        return Affine(
            weights * fourier.amplitude, intercepts, Cosines(*fourier.waves(self.schema.width))
        )

    def stored(self) -> dict[str, Any]:
        weights = self._checked().weights.astype(object)
        weights[:, list(self.hidden)] = None
        stored = _Stored(self.schema, weights[:, :-1].tolist(), weights[:, -1].tolist())
        return dict(msgspec.to_builtins(stored))

    @classmethod
    def load(cls, content: Mapping[str, Any]) -> Self:
        stored = msgspec.convert(content, _Stored)
        weights = np.column_stack([np.array(stored.weights, float), stored.intercepts])
        whole = cls(schema=stored.schema, weights=np.nan_to_num(weights))._checked()
        hidden = np.flatnonzero(np.isnan(weights).any(axis=0))
        return cls.hiding(whole.schema, whole.weights, tuple(hidden.tolist()))

    def _checked(self) -> Self:
        if self.weights.shape != (outputs_of(self.schema), self.schema.inputs + 1):
            raise ValueError("its weights do not match its columns")
        if not np.isfinite(self.weights).all():
            raise ValueError("it holds numbers that are not finite")
        return self
