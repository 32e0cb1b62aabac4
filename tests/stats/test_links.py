"""A link for two classes needs only its log odds."""

import numpy as np
import pytest
from scipy import special
from sklearn import metrics as oracle

from mpc.studies import study
from support import clinic
from unpooled.errors import InputError
from unpooled.evaluation.predictions import prediction_columns
from unpooled.export.sql import to_sql
from unpooled.stats.binning import Binning
from unpooled.stats.links import LOGIT, ProbabilityLink
from unpooled.stats.scoring import binned_metrics, exact_metrics
from unpooled.stats.tallies import Scored


class Probit(ProbabilityLink):
    def log_odds(self, scores):
        return special.log_ndtr(scores) - special.log_ndtr(-scores)


def test_the_link_and_its_inverse_follow_from_the_log_odds():
    scores = np.linspace(-6, 6, 13)
    np.testing.assert_allclose(Probit().inverse(scores[:, None])[:, 1], special.ndtr(scores))
    for mean in (1e-9, 0.3, 0.5, 0.99):
        assert Probit().link(mean) == pytest.approx(special.ndtri(mean), abs=1e-9)


def test_metrics_are_those_of_the_links_probabilities():
    rng = np.random.default_rng(0)
    scores = rng.normal(size=3000)
    chances = special.ndtr(scores)
    labels = (rng.random(3000) < chances).astype(float)
    scored = Scored(scores[None], labels)
    exact = exact_metrics(scored, 2, Probit())
    assert exact["log_loss"] == pytest.approx(oracle.log_loss(labels, chances))
    assert exact["brier"] == pytest.approx(oracle.brier_score_loss(labels, chances))
    assert exact == pytest.approx(
        exact_metrics(Scored(special.logit(chances)[None], labels), 2, LOGIT)
    )
    bins = Binning(0.0, 1.0, 2, 0.0, 1.0, Probit()).local_bins(scored, 5)
    for name, value in binned_metrics(bins, Probit(), 5).items():
        assert value == pytest.approx(exact[name], abs=0.01)


def test_a_link_gives_probabilities_but_is_not_exported_as_the_logit(monkeypatch):
    frame = clinic()
    model = study(frame, model="logistic", privacy="basic").model
    monkeypatch.setattr(model.family, "link", Probit())
    scores = np.array([[-1.0], [0.3]])
    found = prediction_columns(model, scores)["probability"]
    np.testing.assert_allclose(found, special.ndtr(scores[:, 0]))
    with pytest.raises(InputError, match="link function cannot be exported"):
        to_sql(model)
