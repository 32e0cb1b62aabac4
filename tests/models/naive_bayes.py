"""A whole family in one file: Gaussian naive Bayes, whose boundaries are curved."""

from typing import Annotated

import numpy as np

from unpooled.evidence import Training
from unpooled.models.family import Family, FittedModel
from unpooled.models.predictor import Predictor, ResultTable
from unpooled.privacy.releases import ColumnTotals
from unpooled.protocols.masked_sum import masked_sum
from unpooled.schema.encode import unscaled
from unpooled.schema.targets import labels_of
from unpooled.stats.links import LOGIT
from unpooled.study.base import Study
from unpooled.study.options import FROM_ZERO, About


class BayesStudy(Study, frozen=True, kw_only=True):
    smoothing: Annotated[float, About("number", "Added to each variance.", valid=FROM_ZERO)] = 0.0


class BayesPredictor(Predictor, frozen=True, kw_only=True):
    sizes: list[float]
    means: list[list[float]]
    variances: list[list[float]]

    def scores(self, table, study, warn):
        apart = unscaled(table, self.schema, warn)[:, np.newaxis] - self.means
        deviances = apart**2 / self.variances + np.log(self.variances)
        scores = np.log(self.sizes) - deviances.sum(axis=2) / 2
        return np.diff(scores) if len(self.sizes) == 2 else scores

    def tables(self, model):
        rows = list(zip(self.schema.encoded_names(), *self.means, strict=True))
        return [ResultTable("Class means", ["column", *self.schema.label.classes], rows)]


class NaiveBayes(Family):
    name, estimator_type, link = "naive-bayes", "classifier", LOGIT
    Options, Predictor = BayesStudy, BayesPredictor

    async def fit(self, party, table):
        schema, warn = table.schema, party.listener.warn
        X = unscaled(table.local.table, schema, warn)
        labels = labels_of(table.local, schema.label, party.study, warn)
        members = labels == np.arange(len(schema.label.classes))[:, np.newaxis]
        own = ColumnTotals((members @ np.column_stack([np.ones(len(X)), X, X**2])).ravel())
        total = await masked_sum(party.next_round(), "moments", lambda: own, "each class's sums")
        sizes, sums, squares = np.split(total.reshape(len(members), -1), [1, 1 + X.shape[1]], 1)
        variances = squares / sizes - (sums / sizes) ** 2 + party.study.smoothing
        predictor = BayesPredictor(
            schema=schema,
            sizes=sizes.ravel().tolist(),
            means=(sums / sizes).tolist(),
            variances=variances.tolist(),
        )
        return FittedModel(predictor, Training(rows=round(sizes.sum())))

    def method(self, study):
        return "one masked sum"

    def releases(self, study):
        return ["In a masked sum: each class's size, sums and sums of squares."]
