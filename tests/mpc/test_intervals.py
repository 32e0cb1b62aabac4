"""Estimates and standard errors under mpc, against statsmodels on the pooled table."""

from functools import partial

import msgspec
import numpy as np
import pandas as pd
import pytest

import support
from mpc.hard_tables import hard_table, misses, pooled_estimates
from mpc.studies import study
from support import slow
from unpooled.errors import InputError


def check(frame, sites=3, model="logistic", expected=None, **options):
    found = study(frame, sites, model=model, intervals=True, **options).model
    expected = expected or pooled_estimates(frame, model == "logistic")
    estimate, error = misses(msgspec.to_builtins(found.evidence.intervals), expected)
    print(f"{estimate:.1e} standard errors; errors within {error:.1e}")
    assert estimate < 0.01
    assert error < 0.01
    return found


@pytest.mark.parametrize("table", ["heart", "lung", "bank", "default", "wine"])
def test_public_tables(data_dir, table):
    if table == "heart":
        X, y = support.heart(data_dir)
        frame = X.assign(y=y)
        sites = [frame[a:b] for a, b in ((0, 303), (303, 597), (597, 720), (720, 920))]
    elif table == "lung":
        frame = pd.read_csv(data_dir / "lung/lung.csv").dropna(subset="inst")
        frame = frame.assign(y=frame.status - 1).drop(columns="status")
        sites = [site.drop(columns="inst") for _, site in frame.groupby("inst")]
        frame = frame.drop(columns="inst")
        assert (len(sites), min(map(len, sites)), max(map(len, sites))) == (18, 2, 36)
    elif table == "default":
        frame = pd.read_csv(data_dir / "default/default.csv").rename(columns={"default": "y"})
        frame, sites = frame.assign(square=frame.balance**2, cube=frame.balance**3), 3
    elif table == "bank":
        frame, sites = support.bank(data_dir), 3
    else:
        X, y = support.wine(data_dir)
        frame, sites = X.assign(y=y).reset_index(drop=True), 2
    found = check(frame, sites, "elastic-net" if table == "wine" else "logistic", clear=False)
    assert len(found.evidence.intervals) == len(pooled_estimates(frame, table != "wine"))


def test_a_rare_level_of_one_class_costs_the_other_terms_nothing():
    frame = support.clinic()
    frame.loc[[7, 200], ["ward", "y"]] = "attic", "well"
    frame["y"] = (frame.y == "well") * 1
    found = check(frame, expected=pooled_estimates(frame[frame.ward != "attic"], True))
    assert found.suppressed() == ["ward=(other)"]
    assert "ward=(other)" not in [estimate.name for estimate in found.evidence.intervals]


@pytest.mark.parametrize("model", ["logistic", "elastic-net"])
def test_a_column_far_from_zero_and_one_that_is_seldom_filled(model):
    frame = support.clinic().assign(y=lambda f: (f.y == "well") * 1)
    frame = frame.assign(age=frame.age / 20 + 1e9, odd=frame.bmi.where(frame.index % 70 == 1))
    if model == "elastic-net":
        frame = frame.assign(y=frame.pulse * 1e-7).drop(columns="pulse")
    found = check(frame, model=model, features=[name for name in frame if name != "y"])
    assert found.suppressed() == ["odd"]


@pytest.mark.parametrize("noise", [1e-3, 1e-4, 1e-5, 1e-6, 1e-8, 0])
def test_a_very_close_fit_is_right_or_refused(noise):
    frame = support.clinic().drop(columns="y")
    frame["y"] = frame.age / 20 + frame.bmi / 4 + noise * np.random.default_rng(0).normal(size=240)
    if noise >= 1e-5:
        check(frame, model="elastic-net")
    else:
        with pytest.raises(InputError, match="give the label exactly"):
            check(frame, model="elastic-net")


def is_separated(frame):
    """By a linear program: some direction puts no row on the wrong side, and one on the right."""
    from scipy.optimize import linprog

    X = pd.get_dummies(frame.drop(columns="y"), drop_first=True, dtype=float)
    Q = np.linalg.qr(np.column_stack([((X - X.mean()) / X.std()).fillna(0), np.ones(len(X))]))[0]
    margins = Q * (2 * frame.y.to_numpy()[:, None] - 1)
    return linprog(-margins.sum(axis=0), -margins, np.zeros(len(X)), bounds=(-1, 1)).fun < -1e-7


def fitted_whole(frame, sites, **options):
    """Fit with the disclosure check, or without it where it would hide a term or refuse."""
    fit = partial(study, frame, sites, not support.SLOW, intervals=True, **options)
    try:
        if not (found := fit().model).suppressed():
            return found
    except InputError as error:
        if "--min-count" not in str(error):
            raise
    return fit(min_count=1).model


@pytest.mark.parametrize("seed", [pytest.param(k, marks=[slow] * (k >= 42)) for k in range(200)])
def test_a_hard_table_ends_with_the_pooled_estimates_or_a_true_refusal(seed):
    _, model, frame, sites = hard_table(seed)
    features = [name for name in frame if name != "y"]
    options = {"levels": {"ward": ["a", "b", "c"]}, "features": features}
    try:
        found = fitted_whole(frame, sites, model=model, **options)
    except InputError as error:
        print("refused:", said := str(error))
        numbers = frame.filter(regex="x")
        spectrum = np.linalg.svd(((numbers - numbers.mean()) / numbers.std()).fillna(0))[1]
        if "collinearity" in said:
            assert spectrum[-1] < 1e-5 * spectrum[0]
        elif "give the label exactly" in said:
            assert max(abs(b / e) for b, e in pooled_estimates(frame, False).values()) > 1e5
        elif "differ by too little" in said:
            assert (numbers.std() < 1e-9).any()
        elif "only one class" in said:
            assert frame.y.nunique() == 1
        else:
            assert "separated" in said
            assert is_separated(frame)
    else:
        assert model != "logistic" or not is_separated(frame)
        expected = pooled_estimates(frame, model == "logistic")
        found = misses(msgspec.to_builtins(found.evidence.intervals), expected)
        print("missed by", *found)
        assert max(found) < 0.01
