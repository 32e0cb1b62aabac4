"""What secure training refuses, and that it has then opened nothing but bits."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import support
import unpooled
from mpc.studies import Run, study, synthetic
from unpooled.errors import InputError
from unpooled.models.linear.secure import settings
from unpooled.protocols.split_scores import Part, ScoreSum

SCREENING = {"unit checks", "rows left out"}  # which comes before any fit
BITS = {"column support", "hidden terms", "outstanding rows", "refusal", "finished", "convergence"}
INTERVALS = {"model": "logistic", "intervals": True}


@pytest.mark.parametrize(
    ("change", "options", "words", "cure"),
    [
        ({}, {"alpha": 1e-12}, "too small", {"alpha": 1e-8}),
        ({}, {"model": "logistic", "alpha": 1e6}, "Lower --alpha", {"alpha": 100}),
        (
            {"x0": lambda f: f.x0 * 1e17},
            {},
            r'p., column "x0": a value is beyond',
            {"drop": ["x0"]},
        ),
        ({"x1": lambda f: f.x1 * 1e-14}, {}, '"x1" differ by too little', {"drop": ["x1"]}),
        ({"x1": lambda f: f.x1 / f.x1.std() + 1e13}, {}, '"x1" differ by too', {"drop": ["x1"]}),
        ({"y": lambda f: f.x0 * 1e9}, {"model": "svr"}, "larger units", {"alpha": 1e-12}),
        ({"y": lambda f: f.x0 * 1e-15}, {"model": "elastic-net"}, '"y" differ', None),
        ({}, {"class_weight": {"0": 1e-6, "1": 1e6}}, "class weights", None),
        ({}, {"model": "one-class", "nu": 1e-5}, "--nu", None),
        ({}, {"kernel": "rbf", "components": 5000}, "4,096 encoded columns", {"components": 50}),
        ({}, {"cv": 20, "min_count": 16}, "leaves a fold", {"cv": 2, "alpha": [1, 2]}),
        ({}, {"min_count": 301}, "lower --min-count", {"min_count": 5}),
        ({"y": 1}, {"levels": {"y": ["0", "1"]}}, "only one class", None),
        ({"x4": 7.0}, INTERVALS, 'collinearity among "x4"', {"drop": ["x4"]}),
        ({"x4": lambda f: f.x1 - f.x0 / 30}, INTERVALS, '"x0", "x1" and "x4"', {"drop": ["x4"]}),
        ({"x4": lambda f: f.y * (f.index % 9 == 0)}, INTERVALS, 'by "x4",', {"drop": ["x4"]}),
        (
            {"y": lambda f: f.x2 > f.x2.median()},
            INTERVALS,
            'separated by.*"x2"',
            {"intervals": False},
        ),
        ({}, {**INTERVALS, "max_rounds": 2}, "Raise --max-rounds", {"max_rounds": 20}),
    ],
)
def test_a_refusal_opens_only_bits_and_its_cure_works(change, options, words, cure):
    frame = synthetic("svm").assign(**change)
    run = Run(support.divided(frame, 3), options)
    with pytest.raises(InputError, match=words):
        run()
    assert {name for name, _ in run.shown} <= BITS | SCREENING
    if cure is not None:
        assert study(frame, **options | cure).model.training.rows == 300


def test_too_many_rows_together_though_not_at_one_party(monkeypatch):
    monkeypatch.setattr(settings, "MAX_ROWS", 200)
    run = Run(support.divided(synthetic("svm"), 3), {})
    with pytest.raises(InputError, match="200 rows at most, and there are 300"):
        run()
    assert {name for name, _ in run.shown} <= {"refusal"} | SCREENING


def test_too_wide_for_intervals():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(30, 257))).add_prefix("x")
    with pytest.raises(InputError, match="256 encoded columns at most"):
        study(frame.assign(y=frame.index % 2), **INTERVALS)


@pytest.mark.parametrize(
    ("parties", "options", "words"),
    [
        ("abcd", {"compute": ["a", "b", "z"]}, "three of the parties"),
        ("abcd", {"vertical": True, "id": "x0"}, "Exactly one party must hold it"),
        ("ab", {"vertical": True, "id": "x0", "kernel": "rbf"}, "--kernel linear"),
    ],
)
def test_studies_that_it_cannot_serve(parties, options, words):
    tables = dict.fromkeys(parties, synthetic("svm"))
    with pytest.raises(InputError, match=words):
        unpooled.simulate(tables, label="y", privacy="mpc", **options)


def test_a_score_that_cannot_be_added():
    with pytest.raises(InputError, match="cannot add"):
        Part(np.full((1, 1), np.nan), None).as_scores(ScoreSum(), {})


def test_the_engine_works_without_spu_and_loads_numba_only_when_it_runs():
    code = """
import sys
sys.modules["spu"] = sys.modules["jax"] = None
import unpooled.runs.simulation
assert "numba" not in sys.modules
import pandas as pd
site = pd.DataFrame({"x": [1, 2, 4, 8], "y": [3, 5, 9, 17]})
options = dict(label="y", model="elastic-net", alpha=0, min_count=1)
fitted = unpooled.simulate({"a": site, "b": site}, **options)
assert abs(fitted.coef_[0] - 2) < 1e-8
"""
    subprocess.run([sys.executable, "-c", code], check=True)
