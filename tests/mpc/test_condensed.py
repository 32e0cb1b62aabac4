"""Least squares from each party's moments: the rows' result, at a cost that does not grow."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import ElasticNet
from sklearn.preprocessing import scale

import support
from mpc.studies import study
from regression_oracles import assert_matches, fitted, pooled_glm
from support import parquet_folder, registry, result_of
from unpooled.models.linear.secure import protocol, settings
from unpooled.models.linear.secure.inputs import training_inputs
from unpooled.mpc.shares import Input


def awkward_sites(random):
    """Sites with fewer rows than columns and with more; gaps, a rare level and a constant."""
    frame = support.clinic(200, int(random.integers(100))).drop(columns="y")
    frame = frame.assign(y=frame.age / 10 + frame.bmi + frame.pulse + random.normal(0, 9, 200))
    frame["bmi"] = frame.bmi.mask(random.random(200) < 0.2) + 10 ** random.uniform(0, 8)
    frame.loc[:5, ["ward", "age"]] = "attic", 50.0
    frame.loc[150, "ward"] = "attic"
    first, second = np.cumsum([random.integers(1, 9), random.integers(20, 100)])
    return [frame[:first], frame[first:second], frame[second:]]


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(
    "options",
    [
        {"model": "linear"},
        {"model": "linear", "formula": "y ~ age * pulse + ward - 1", "offset": "log(age)"},
        {"model": "elastic-net", "alpha": 0.05},
        {"model": "elastic-net", "alpha": [3, 0.01], "cv": 3, "l1_ratio": 0, "intercept": False},
    ],
    ids=str,
)
def test_moments_give_what_the_rows_give(options, seed, monkeypatch):
    sites = awkward_sites(np.random.default_rng(seed))
    options = options | {"levels": {"ward": sorted(set(pd.concat(sites).ward))}}
    options |= {"label": None} if "formula" in options else {}
    condensed = study(None, sites, **options).model
    monkeypatch.setattr(settings, "needs_only_moments", lambda study, loss: False)
    whole = study(None, sites, **options).model
    assert condensed.suppressed() == whole.suppressed()
    np.testing.assert_allclose(condensed.predictor.weights, whole.predictor.weights, 1e-2, 1e-2)
    assert condensed.training.objective == pytest.approx(whole.training.objective, rel=2e-3)
    if search := whole.evidence.search:
        np.testing.assert_allclose(condensed.evidence.search.scores, search.scores, rtol=2e-3)


def large_table(rows):
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"x": random.normal(1e6, 1, rows), "z": random.lognormal(0, 2, rows)})
    return frame.assign(y=frame.x / 3 + np.log(frame.z) + random.normal(size=rows))


def test_a_million_rows_cost_what_a_thousand_do():
    sent = []
    for rows in (1000, 1_000_000):
        frame = large_table(rows)
        sites = [frame[:20], frame[20:40], frame[40:]]
        run = fitted(sites, "mpc", clear=False, model="linear", formula="y ~ x + log(z)")
        centred = frame.assign(x=frame.x - 1e6, z=np.log(frame.z))
        assert_matches(run, pooled_glm(centred, "linear", "y ~ x + z"), only=["x"])
        sent.append(sum(line.size for log in run.simulation.logs.values() for line in log))
    assert sent[1] < 1.2 * sent[0]


@pytest.fixture
def repeated(monkeypatch):
    """Hand in what a table would give if it held each of its rows 65,536 times."""

    def inputs(*arguments):
        found = training_inputs(*arguments)
        found["size"] = Input(np.empty((len(found["size"].values) * 2**16, 0)))
        for name, factor in {"rows": 2**8, "present": 2**8, "counts": 2**16}.items():
            for key in {name, f"label {name}"} & set(found):
                values = found[key].values * factor
                if name == "counts":
                    values[2:] = [np.minimum(values[2], 2**42), values[3] > 0]
                found[key] = found[key]._replace(values=values)
        return found

    monkeypatch.setattr(protocol, "training_inputs", inputs)


@pytest.mark.parametrize("min_count", [1, 5])
def test_the_most_rows_stay_within_the_ring(repeated, min_count):
    frame = large_table(1500).eval("x = x - 1e6")
    options = {"model": "linear", "formula": "y ~ x + z", "min_count": min_count}
    run = fitted(support.divided(frame, 3), "mpc", **options)
    assert run.model.training.rows == 1500 * 2**16 > 0.98 * settings.MAX_CONDENSED_ROWS
    expected = pooled_glm(frame, "linear", "y ~ x + z")
    assert_matches(run, expected.assign(error=expected.error * (1497 / 1500) ** 0.5 / 2**8))


def test_so_do_they_with_a_lasso_and_folds(repeated):
    frame = large_table(1500)
    found = study(frame, model="elastic-net", alpha=[1, 0.01], cv=2).model
    best = ElasticNet(0.01).fit(scale(frame[["x", "z"]]), frame.y)
    np.testing.assert_allclose(found.predictor.weights[0, :-1], best.coef_, rtol=1e-3)


def test_the_model_from_disk_is_the_one_from_memory(tmp_path):
    sizes = {"a": 55_000, "b": 3000}
    folders = [parquet_folder(tmp_path / name, registry(n, seed=n)) for name, n in sizes.items()]
    run = ["simulate", *folders, "--model", "linear", "--formula", "bmi ~ age", "--holdout", 0.1]
    in_memory, from_disk = (result_of(*run, *flags) for flags in ([], ["--memory", "1GB"]))
    assert from_disk["privacy"] == "mpc"
    assert from_disk["intervals"] == in_memory["intervals"]
    assert from_disk["holdout"] == in_memory["holdout"]
