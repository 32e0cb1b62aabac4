"""The other ways to trees: pooling the rows, working alone, and a vote of the parties' own."""

from collections.abc import Iterator, Mapping
from typing import cast

import numpy as np

from unpooled.arrays import Floats
from unpooled.evidence import Metrics
from unpooled.models.expression import RAREST
from unpooled.models.family import Contender
from unpooled.models.model import Model
from unpooled.models.predictor import Predictor
from unpooled.models.trees.examples import Examples
from unpooled.models.trees.fit import train_alone
from unpooled.models.trees.options import TreeStudy
from unpooled.models.trees.predictor import TreePredictor
from unpooled.schema.encode import Warn
from unpooled.schema.ordinal import ordinal
from unpooled.schema.party_table import PartyTable
from unpooled.stats.links import LOGIT
from unpooled.study.base import Study
from unpooled.tables.table import Matrix, Table
from unpooled.wire.codec import encode


class Vote(Predictor, frozen=True, kw_only=True):
    """The weighted mean of several models' probabilities or numbers."""

    voters: list[TreePredictor]
    weights: list[float]

    def scores(self, table: Table | Matrix, study: Study, warn: Warn) -> Floats:
        values = ordinal(table, self.schema, warn)
        each = [voter.scores_of(values) for voter in self.voters]
        if not study.classifies:
            return np.asarray(np.average(each, 0, self.weights))
        chances = np.average([LOGIT.inverse(scores) for scores in each], 0, self.weights)
        logs = np.log(np.maximum(chances, RAREST))
        return np.asarray(np.diff(logs) if logs.shape[1] == 2 else logs)


class TreeBaselines:
    """The models to compare with: the same learner in the clear, on joint levels and new bins."""

    def __init__(self, model: Model, tables: Mapping[str, PartyTable]) -> None:
        self._study, self._schema = cast(TreeStudy, model.study), model.schema
        self._parts = {
            name: Examples.of(table, self._schema, self._study, lambda text: None)
            for name, table in tables.items()
        }
        pooled = train_alone(self._study, self._schema, Examples.pooled([*self._parts.values()]))
        assert pooled is not None
        self.pooled = pooled.predictor

    def others(self) -> Iterator[tuple[str, Contender]]:
        alone = {n: train_alone(self._study, self._schema, part) for n, part in self._parts.items()}
        trained = {name: fit.predictor for name, fit in alone.items() if fit}
        sizes = [float(len(self._parts[name].labels)) for name in trained]
        traffic = sum(len(encode(voter.trees)) for voter in trained.values()) * (len(alone) - 1)
        for how, weights in {"equal": [1.0] * len(sizes), "by size": sizes}.items():
            vote = Vote(schema=self._schema, voters=[*trained.values()], weights=weights)
            yield f"vote, {how}", Contender(vote if trained else None, 1, traffic)
        for name in alone:
            note = "" if name in trained else "too few rows to train"
            yield f"{name} alone", Contender(trained.get(name), 0, 0, note)

    def distance(self, predictor: Predictor) -> Metrics:
        return {}
