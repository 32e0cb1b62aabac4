"""The same metrics on floats and on secrets, beside scikit-learn's and lifelines'."""

import numpy as np
import pytest
from lifelines.utils import concordance_index
from sklearn import metrics as oracle

from mpc.clear import ClearEngine, numbers, run_clear, run_roles
from unpooled.mpc.local import Traffic
from unpooled.mpc.shares import Input
from unpooled.protocols.secure_class_metrics import ClassMetrics, class_inputs
from unpooled.protocols.secure_concordance import Concordance, concordance_inputs
from unpooled.stats import metrics
from unpooled.stats.concordance import binned_pairs
from unpooled.stats.links import LOGIT
from unpooled.stats.numbers import departures, within
from unpooled.stats.scoring import exact_metrics
from unpooled.stats.tallies import Scored, by_score, class_tallies

RANDOM = np.random.default_rng(0)
SCORES = RANDOM.normal(size=400).round(1)
LABELS = 1.0 * (RANDOM.logistic(size=400) < SCORES)


@pytest.mark.parametrize("copies", [1, 250_000])
@pytest.mark.parametrize("secret", [False, True])
def test_metrics_are_scikit_learns(secret, copies):
    engine = ClearEngine()
    counts = [class_tallies(SCORES[None], LABELS, 2), *by_score(SCORES, LABELS)[1:]]
    counts = [copies * part for part in counts]
    if secret:
        counts = [within(engine.secret(part, 0), 0, 400 * copies) for part in counts]
    found = metrics.class_metrics(counts[0], 5) | metrics.ranked_metrics(*counts[1:], 5)
    expected = {
        "accuracy": oracle.accuracy_score(LABELS, SCORES > 0),
        "balanced_accuracy": oracle.balanced_accuracy_score(LABELS, SCORES > 0),
        "precision": oracle.precision_score(LABELS, SCORES > 0),
        "recall": oracle.recall_score(LABELS, SCORES > 0),
        "auc": oracle.roc_auc_score(LABELS, SCORES),
        "average_precision": oracle.average_precision_score(LABELS, SCORES),
    }
    read = numbers if secret else np.asarray
    for name, value in expected.items():
        assert read(found[name].value) == pytest.approx(value, abs=1e-9), name
        assert read(found[name].supported) == 1
    assert read(metrics.auc(*counts[1:])) == pytest.approx(expected["auc"], abs=1e-9)
    assert departures(counts[0]) == 0


def classified(scores, labels):
    rows = Input(np.zeros((len(labels), 0)))
    return class_inputs(Scored(scores[None], labels), 2, LOGIT) | {"rows": rows}


def turns(program, inputs):
    run_roles("builtin", program, inputs, traffic := Traffic())
    return traffic.turns


def validated(parties, fewest):
    inputs = [classified(*party) for party in parties]
    return run_clear(ClassMetrics(min_count=fewest, losses=("log_loss", "brier")), inputs)


@pytest.mark.parametrize("parties", [2, 3, 5, 9])
def test_a_score_that_every_party_holds_is_one_tie(parties):
    parts = zip(np.array_split(SCORES, parties), np.array_split(LABELS, parties), strict=True)
    found = validated(parts, 1)
    expected = oracle.average_precision_score(LABELS, SCORES)
    assert found.metrics["average_precision"] == pytest.approx(expected, abs=6e-5)
    assert found.metrics["auc"] == pytest.approx(oracle.roc_auc_score(LABELS, SCORES), abs=6e-5)
    assert sum(found.bins.positives) == pytest.approx(LABELS.sum(), abs=2)


@pytest.mark.parametrize("fewest", [1, 5])
@pytest.mark.parametrize(
    "sizes",  # of the unknown class, the negatives and the positives
    [(0, 0, 0), (0, 1, 1), (0, 0, 50), (0, 50, 0), (0, 50, 4), (3, 40, 40), (60, 9, 9), (50, 0, 0)],
)
def test_secrets_and_floats_show_the_same_metrics(sizes, fewest):
    labels = np.repeat([-1.0, 0, 1], sizes)
    scores = (SCORES[: len(labels)] + labels / 2).round(1)
    empty = [(scores[:0], labels[:0])] * (fewest == 1)  # or else no row would be outside the first
    found, sizes = validated([(scores, labels), *empty], fewest).metrics, np.array(sizes)
    enough = sizes[1:].min() >= fewest if fewest > 1 else sizes.any()
    assert (found["accuracy"] is not None) == enough
    assert (found["auc"] is None) == (sizes[1:].min() < fewest)
    assert found["balanced_accuracy"] is None or sizes[sizes > 0].min() >= fewest
    exact = exact_metrics(Scored(scores[None], labels), 2, LOGIT)
    for name, value in found.items() if fewest == 1 else ():  # the check rounds them
        assert value is None or value == pytest.approx(exact[name], abs=2e-3), name


def test_pairs_in_bins_are_lifelines():
    risks, times, events = RANDOM.integers([[6], [9], [2]], size=(3, 200)).astype(float)
    moments = (2 * times - events) * 6
    order = np.lexsort((-risks, moments))[:, None]
    concordant, comparable = binned_pairs(
        events[order], moments[order], 1.0 * (risks[order] < np.arange(1, 6))
    )
    assert concordant / comparable == pytest.approx(concordance_index(times, -risks, events))


def test_secure_validation_takes_few_turns():
    scores, labels = SCORES[:300].reshape(3, -1), LABELS[:300].reshape(3, -1)
    classes = [classified(*party) for party in zip(scores, labels, strict=True)]
    times = [concordance_inputs(s, np.exp(-s), y) for s, y in zip(scores, labels, strict=True)]
    for fewest, check in ((1, 0), (5, 100)):
        program = ClassMetrics(min_count=fewest, losses=("log_loss", "brier"))
        assert turns(program, classes) <= 480 + check
        assert turns(Concordance(min_count=fewest), times) <= 300 + check / 4
