"""The other ways to a regression: pooling the rows, working alone, and a meta-analysis."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import cast

import numpy as np

from unpooled.arrays import Floats
from unpooled.evidence import Metrics
from unpooled.models.family import Contender
from unpooled.models.linear.base import LinearModel
from unpooled.models.linear.baselines import pooled_rows
from unpooled.models.linear.design import labelled_rows, statistics_of, with_extras
from unpooled.models.linear.extras import extras_of
from unpooled.models.linear.options import LinearStudy
from unpooled.models.linear.predictor import LinearPredictor
from unpooled.models.linear.task import Task
from unpooled.models.model import Model
from unpooled.models.predictor import Predictor
from unpooled.models.regression.solver import NewtonSolver
from unpooled.schema.encode import encode
from unpooled.schema.labels import class_weights
from unpooled.schema.party_table import PartyTable
from unpooled.schema.targets import labels_of
from unpooled.stats.clear_newton import Sums

_FLAT = 1e-10  # an eigenvalue of a Hessian, beside the largest


class NewtonBaselines:
    """Every method gets the joint model's encoding, and no guard."""

    def __init__(
        self,
        family: LinearModel,
        solver: NewtonSolver,
        model: Model,
        tables: Mapping[str, PartyTable],
    ) -> None:
        study, schema = cast(LinearStudy, model.study), model.schema
        self._schema, self._objective = schema, family.objective(study, 1)
        labels = {
            n: labels_of(t, schema.label, study, lambda text: None) for n, t in tables.items()
        }
        known = {n: (y >= 0) | (not study.classifies) for n, y in labels.items()}
        tables = {name: party_table.keep(known[name]) for name, party_table in tables.items()}
        every, by_class = np.concatenate([y[known[n]] for n, y in labels.items()]), None
        if study.classifies:
            sizes = np.bincount(every.astype(np.intp), minlength=2).astype(np.float64)
            by_class = class_weights(study, schema.label, sizes)
        extras = {
            name: extras_of(party_table, schema, study) for name, party_table in tables.items()
        }
        parts = {}
        for name, party_table in tables.items():
            features, y = (
                encode(party_table.table, schema, lambda text: None),
                labels[name][known[name]],
            )
            rows = labelled_rows(features, y, schema, self._objective, by_class)
            parts[name] = with_extras(rows, extras[name])
        rows, some = pooled_rows(list(parts.values())), next(iter(extras.values()))
        table = rows.dense()
        moments = table.mean(axis=0), table.var(axis=0), (every.mean(), every.var())
        statistics = statistics_of(study, self._objective, *moments)
        joined = {key: np.concatenate([part[key] for part in extras.values()]) for key in some}
        task = Task(study, self._objective, family.objective, rows, len(rows), statistics)
        self._solver, whole = solver, replace(task, extras=joined)
        self._parts = {name: replace(task, rows=parts[name], extras=extras[name]) for name in parts}
        weights, steps = solver.newton_alone(whole)
        self.pooled, self._whole = self._predictor(weights), solver.likelihood(whole)
        self._parameter = steps.weights[len(weights) :]

    def others(self) -> Iterator[tuple[str, Contender]]:
        parts = {name: part for name, part in self._parts.items() if len(part.rows)}
        alone = {name: self._solver.newton_alone(part) for name, part in parts.items()}
        trained = {name: weights for name, (weights, steps) in alone.items() if steps.converged}
        size, peers = self.pooled.weights.size, len(self._parts) - 1
        note = f"of the {len(trained)} that can train alone" if len(trained) <= peers else ""
        average = meta = Contender(None, note="no party can train alone")
        if trained:
            sizes = [len(self._parts[name].rows) for name in trained]
            mean = np.average(list(trained.values()), 0, sizes)
            average = Contender(self._predictor(mean), 1, 16 * size * peers, note)
            hessians = [
                self._solver.likelihood(parts[name])
                .sums(alone[name][1].weights)
                .hessian[:size, :size]
                for name in trained
            ]
            pulls = np.einsum("pij,pj->i", hessians, list(trained.values()))
            mean = np.linalg.pinv(np.sum(hessians, axis=0), _FLAT, hermitian=True) @ pulls
            meta = Contender(self._predictor(mean), 1, 4 * size * (size + 5) * peers, note)
        yield from {"average, by size": average, "meta-analysis": meta}.items()
        for name in self._parts:
            predictor = self._predictor(trained[name]) if name in trained else None
            yield (
                f"{name} alone",
                Contender(predictor, 0, 0, "" if predictor else "has no finite estimate"),
            )

    def distance(self, predictor: Predictor) -> Metrics:
        """Measure how far a model is from the pooled one, whatever its reference levels."""
        weights, best = cast(LinearPredictor, predictor).weights[0], self.pooled.weights[0]
        values, vectors = np.linalg.eigh(self._sums(best).hessian[: len(best), : len(best)])
        seen = vectors[:, values > _FLAT * values.max()]
        apart, length = (np.linalg.norm(vector @ seen) for vector in (weights - best, best))
        optimum = self._value(best)
        return {
            "gap": (self._value(weights) - optimum) / (abs(optimum) or 1.0),
            "distance": float(apart / (length or 1.0)),
        }

    def _value(self, weights: Floats) -> float:
        sums, ridges = self._sums(weights), self._objective.ridges(weights[np.newaxis])[0]
        return float(sums.loss / sums.weight + weights @ (ridges * weights) / 2)

    def _sums(self, weights: Floats) -> Sums:
        """Add up over the pooled rows, with any further parameter at its pooled estimate."""
        return self._whole.sums(np.append(weights, self._parameter))

    def _predictor(self, weights: Floats) -> LinearPredictor:
        return LinearPredictor(schema=self._schema, weights=weights[np.newaxis])
