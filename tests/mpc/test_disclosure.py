"""All that is opened or sent in the clear, against the list that the privacy page names."""

import re
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import support
from mpc.clear import ClearEngine, declarations
from mpc.studies import study, synthetic

PAGE = Path(__file__).parents[2] / "docs/privacy.md"
# The most bits that each opens at once, for five columns and three parties.
BITS = {"column support": 5 * 8, "refusal": 6, "finished": 1, "convergence": 3, "best alpha": 2}
BITS |= {"unit checks": 3 * 6, "hidden terms": 7, "outstanding rows": 2, "hidden metrics": 14}
# A rounded figure is opened as a mantissa and an exponent.
MODEL = {"means": 2 * 5, "spreads": 2 * 5, "weights": 2 * 6, "objective": 2}
LABEL = {"means": 2 * 6}


def test_the_privacy_page_names_all_that_may_be_opened():
    rows = re.findall(
        r"^\| \*(.+?)\*(.*?) \| (.+) \| (.+) \|$", PAGE.read_text(encoding="utf-8"), re.M
    )
    declared = [(own, " †" * own.steers, own.meaning, own.rule.meaning) for own in declarations()]
    assert sorted(rows) == sorted(declared)
    assert len({row[0] for row in rows}) == len(rows), "two declarations share a name"


def test_nothing_unlisted_can_be_opened():
    engine = ClearEngine()
    for name in ("Hessian", "weights"):  # even the name of a declaration is none
        with pytest.raises(AssertionError, match=name):
            engine.open([(name, engine.constant(1, 0))])
        with pytest.raises(AssertionError, match=name):
            engine.decide(name, engine.constant(1, 0))


@pytest.mark.parametrize(
    ("model", "options", "expected"),
    [
        ("svm", {}, {**MODEL, "gap bound": 2}),
        ("svr", {}, {**MODEL, **LABEL, "gap bound": 2}),
        ("svm", {"standardize": False}, {**MODEL, "spreads": 0, "gap bound": 2}),
        ("one-class", {"components": 8}, {**MODEL, "weights": 2 * 9}),
        ("elastic-net", {}, {**MODEL, **LABEL}),
        ("logistic", {"intervals": True}, {**MODEL, "standard errors": 2 * 6}),
        ("elastic-net", {"intervals": True}, {**MODEL, **LABEL, "standard errors": 2 * 6}),
        ("logistic", {"holdout": 0.2}, {**MODEL, "holdout metrics": 4 * 12, "calibration": 12}),
        ("elastic-net", {"holdout": 0.2}, {**MODEL, **LABEL, "holdout metrics": 2 * 2}),
        ("logistic", {"cv": 2, "alpha": [0.1, 1]}, {**MODEL, "fold scores": 2 * 2}),
    ],
    ids=str,
)
def test_every_opened_value_is_listed(model, options, expected):
    frame = synthetic(model)
    run = study(frame.drop(columns="y") if model == "one-class" else frame, model=model, **options)
    sizes = Counter()
    for name, value in run.shown:
        assert name in declarations()
        if name in BITS:
            assert np.isin(value, (0, 1)).all()
            assert value.size <= BITS[name]
        elif name == "rows left out":
            assert value.tolist() == [[0], [1]]  # none or a few
        else:
            assert (value == np.rint(value)).all(), "an unrounded figure"
            sizes[name] += value.size
    assert sizes == Counter(expected)


def test_envelopes_hold_only_names_shares_and_the_result():
    run = study(
        support.clinic(),
        4,
        clear=False,
        model="logistic",
        positive=["ill"],
        intervals=True,
        holdout=0.2,
    )
    tags = {
        name: {sent.tag.split("-")[0] for sent in log} for name, log in run.simulation.logs.items()
    }
    common = {"header", "names", "shares"}
    assert tags == {
        "p0": {*common, "stream", "result", "summary"},
        "p1": {*common, "stream"},
        "p2": {*common, "stream"},
        "p3": common,
    }


def test_a_helper_is_told_no_name_and_no_result():
    run = study(
        support.clinic(), 2, clear=False, model="logistic", positive=["ill"], intervals=True
    )
    received = run.simulation.network.links["helper"].inbox
    assert [slot.tag for slot in received] == ["job-1", "job-2", "job-3", "job-4"]
    everything = b"".join(received.values())
    assert len(everything) < 2600
    assert not any(word in everything for word in (b"pulse", b"ward", b"west", b"well"))


@pytest.mark.parametrize("filled", [1, 2, 4])
def test_no_mean_or_spread_rests_on_few_rows(filled):
    frame = support.clinic()
    few = frame.index < filled
    frame = frame.assign(secret=(frame.bmi * 1000).where(few), dose=np.where(few, 123.0, 0.0))
    run = study(frame, model="logistic")
    features = {feature.name: feature for feature in run.model.schema.features}
    assert "secret" not in features
    assert (features["dose"].mean, features["dose"].centre, features["dose"].scale) == (0, 0, 1)
    assert run.model.suppressed() == ["dose"]
    shown = {
        name: value.shape[1] for name, value in run.shown if name not in BITS and value.ndim > 1
    }
    assert (shown["means"], shown["spreads"], shown["weights"]) == (3, 3, 3 + 3 + 1)


@pytest.mark.parametrize("rows", [30, 240, 3000])
def test_the_rounding_of_a_mean_hides_any_one_cell(rows):
    frame = support.clinic(rows)
    run = study(frame, [frame[:10], frame[10:]], model="logistic", drop=["ward"])
    (steps, exponents), numbers = dict(run.shown)["means"], frame[["age", "bmi", "pulse"]]
    grid, spreads = 2.0**exponents, numbers.std(ddof=0)
    np.testing.assert_array_equal(steps, np.rint(numbers.mean() / grid))
    assert (grid * rows >= 2 * spreads).all()
    assert (grid * rows <= 8 * spreads).all()
