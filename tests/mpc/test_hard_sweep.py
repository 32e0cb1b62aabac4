"""200 seeded hard tables through the command under mpc, beside the pooled table's figures.

The tolerances are those of docs/engine.md. UNPOOLED_SWEEP_SEED draws other tables.
"""

import json
import os

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from lifelines.utils import concordance_index
from scipy import special
from sklearn import metrics

from mpc.exact_fits import exact_fit
from regression_oracles import pooled_glm
from support import command, saved

MODELS = ("linear", "logistic", "poisson", "cox")
HARDSHIPS = ("huge counts", "skewed", "extreme cell", "far from 0")
SEED, TABLES, HOLDOUT = int(os.environ.get("UNPOOLED_SWEEP_SEED", "0")), 10, 0.3
MOST_REFUSALS = {"huge counts": 2, "skewed": 2, "extreme cell": 3, "far from 0": 0}

# As a share of the figure, where that is over 1.
TOLERANCES = {
    "estimate": 0.01,  # in standard errors
    "error": 0.01,  # as a share of itself, as are the next three
    "rmse": 2e-4,
    "unexplained": 2e-4,  # 1 - r2
    "deviance": 2e-4,
    "accuracy": 1e-4,
    "log_loss": 1e-4,
    "brier": 1e-4,
    "auc": 5e-4,
    "average_precision": 5e-3,
    "calibration_slope": 5e-3,
    "calibration_intercept": 2.5e-3,
    "concordance": 3e-3,
    "quartile": 1.0,  # in twentieths of the interquartile range
}


def hard_columns(random, hardship, rows):
    """Return a column `x`, and the standardised one through which it acts on the outcome."""
    acting = random.normal(size=rows)
    x = acting.copy()
    if hardship == "skewed":
        x = np.exp(acting * random.uniform(1.5, 4))
        acting = acting if random.random() < 0.5 else (x / np.quantile(x, 0.75)).clip(max=6)
    if hardship == "extreme cell":
        x[random.integers(rows)] = random.choice([-1, 1]) * 10 ** random.uniform(1.5, 6)
    if hardship == "far from 0":
        x += random.choice([-1, 1]) * 10 ** random.uniform(2, 6)
    return x * 10 ** random.uniform(-3, 3), acting


def hard_table(random, model, hardship, weighted):
    rows = int(random.integers(120, 400))
    (x, acting), z = hard_columns(random, hardship, rows), random.normal(size=rows)
    frame = pd.DataFrame({"x": x, "z": z, "offset": 0.0, "w": 1.0})
    frame["ward"] = frame.index // random.integers(2, rows // 12)
    noise = 0.4 * random.normal(size=rows)[frame.ward]
    scores = random.choice([-1, 1]) * random.uniform(0.3, 1.2) * acting + 0.5 * z
    if hardship == "far from 0":
        scores += (exposures := 0.5 * random.normal(size=rows))
        frame["offset"] = exposures + random.choice([-1, 1]) * random.uniform(10, 90)
    if weighted:
        size = 10 ** random.uniform(4, 7) if hardship == "huge counts" else 1
        frame["w"] = size * random.lognormal(0, 2 if hardship == "skewed" else 1, rows)
    size = 10 ** random.uniform(4, 9) if hardship == "huge counts" else 2
    if model == "linear":
        frame["y"] = size + size**0.5 * (scores + noise + random.standard_t(3, rows))
    elif model == "logistic":
        frame["y"] = 1 * (random.random(rows) < special.expit(scores + noise))
    elif model == "poisson":
        means = size * np.exp((scores + noise * random.integers(2)) / 2)
        frame["y"] = random.poisson(means / frame.w.mean())  # counts times weights must be in range
    else:
        times = random.exponential(size=rows) / np.exp(scores + noise)
        frame["time"] = (times.argsort().argsort() + 1) * round(size)
        frame["y"] = 1 * (random.random(rows) < 0.7)
    return frame


def sites_of(random, frame):
    """Two to four parties of unequal size. In half the tables, their `x` do not overlap."""
    if random.random() < 0.5:
        frame = frame.sort_values("x").assign(ward=frame.ward.to_numpy())
    cuts = np.sort(random.choice(np.arange(1, 10), random.integers(1, 4), replace=False))
    places = np.searchsorted(cuts * len(frame) / 10, np.arange(len(frame)), "right")
    return [site.assign(ward=site.ward + 1000 * k) for k, site in frame.groupby(places)]


def simulated(folder, sites, *options):
    """Return the result, or else the refusal."""
    fixed = ["--privacy", "mpc", "--min-count", 1, "--json"]
    run = command("simulate", *saved(folder, *sites), *options, *fixed, code=(0, 2))
    return run.stderr if run.exit_code else json.loads(run.stdout)


def options_for(model, hardship, weighted, clustered):
    options = ["--model", model, "--alpha", 0, "--intervals"]
    if model == "cox":
        options += ["--time", "time", "--event", "y", "--formula", "x + z"]
    else:
        options += ["--formula", "y ~ x + z"]
    options += ["--cluster", "ward"] if clustered else ["--errors", "robust"]
    options += ["--weights", "w"] if weighted else ["--holdout", HOLDOUT]
    return options + ["--offset", "offset"] * (hardship == "far from 0")


def split(sites, share):
    """Return the training rows and the held-out ones, by the rule of docs/evidence.md."""
    sizes, pooled = list(map(len, sites)), pd.concat(sites, ignore_index=True)
    held = np.concatenate(
        [np.random.RandomState(0).permutation(n) < round(share * n) for n in sizes]
    )
    return pooled[~held], pooled[held]


def scores_of(rows, estimates):
    intercept = estimates.get("(intercept)", 0)
    return (rows.x * estimates["x"] + intercept + rows.z * estimates["z"] + rows.offset).to_numpy()


def pooled_metrics(model, held, scores):
    if model == "cox":
        return {"concordance": concordance_index(held.time, -scores, held.y)}
    if model == "logistic":
        chances, rows = special.expit(scores), held.assign(score=scores, offset=0.0)
        slope = exact_fit(model, rows, ["score"], rows.index)
        intercept = exact_fit(model, rows.assign(offset=scores), [], rows.index)
        return {
            "accuracy": metrics.accuracy_score(held.y, scores > 0),
            "log_loss": np.logaddexp(0, np.where(held.y, -scores, scores)).clip(max=36).mean(),
            "brier": metrics.brier_score_loss(held.y, chances),
            "auc": metrics.roc_auc_score(held.y, scores),
            "average_precision": metrics.average_precision_score(held.y, scores),
            "calibration_slope": slope.estimate["score"],
            "calibration_intercept": intercept.estimate["(intercept)"],
        }
    means = np.exp(scores).clip(1e-300) if model == "poisson" else scores
    found = {
        "rmse": metrics.root_mean_squared_error(held.y, means),
        "unexplained": 1 - metrics.r2_score(held.y, means),
    }
    if model == "poisson":
        found["deviance"] = metrics.mean_poisson_deviance(held.y, means)
    return found


def metric_misses(result, expected):
    found = result["holdout"] | {"unexplained": 1 - (result["holdout"].get("r2") or 0)}
    for name, value in expected.items():
        if found[name] is None:
            assert name == "calibration_slope"
            assert not -0.9 < value < 7.5
            assert any("calibration slope from -1 to 8" in text for text in result["warnings"])
        else:
            is_relative = name in ("rmse", "unexplained", "deviance")
            yield name, abs(found[name] - value) / (value if is_relative else max(abs(value), 1))


def is_true(refusal, model, trained, held, expected):
    """Whether the pooled table bears out the reason that was given, by docs/engine.md's limits."""
    if "extreme values" in refusal:
        lower, upper = trained.x.quantile([0.25, 0.75])
        return '"x"' in refusal and (trained.x - lower).abs().max() > 1e4 * (upper - lower)
    if "too nearly so" in refusal:
        return model == "poisson" and expected.error["z"] < 3e-6
    if "held-out label or error is beyond" in refusal:
        return model == "poisson" and scores_of(held, expected.estimate).max() > np.log(1e16)
    return False


def assert_within_tolerances(misses):
    worst = pd.DataFrame(misses, columns=["table", "figure", "miss"]).groupby("figure").miss.max()
    print(worst.to_dict())
    assert not [miss for miss in misses if not miss[2] <= TOLERANCES[miss[1]]]


@pytest.mark.parametrize("hardship", HARDSHIPS)
@pytest.mark.parametrize("model", MODELS)
def test_errors_and_metrics_are_the_pooled_tables_or_truly_refused(tmp_path, model, hardship):
    misses, refusals = [], []
    for number in range(TABLES):
        random = np.random.default_rng(
            [SEED, MODELS.index(model), HARDSHIPS.index(hardship), number]
        )
        weighted, clustered = number % 5 in (1, 3), number % 2 == 1
        sites = sites_of(random, hard_table(random, model, hardship, weighted))
        trained, held = split(sites, 0 if weighted else HOLDOUT)
        expected = exact_fit(
            model, trained, ["x", "z"], trained.ward if clustered else trained.index
        )
        result = simulated(tmp_path, sites, *options_for(model, hardship, weighted, clustered))
        if isinstance(result, str):
            assert is_true(result, model, trained, held, expected), (number, result)
            refusals.append(result)
            continue
        found = pd.DataFrame(result["intervals"]).set_index("name").loc[expected.index]
        gaps = {
            "estimate": (found.estimate - expected.estimate) / expected.error,
            "error": found.standard_error / expected.error - 1,
        }
        misses += [(number, name, gap.abs().max(skipna=False)) for name, gap in gaps.items()]
        if not weighted:
            pooled = pooled_metrics(model, held, scores_of(held, found.estimate))
            misses += [(number, *miss) for miss in metric_misses(result, pooled)]
    print(*refusals)
    assert_within_tolerances(misses)
    assert len(refusals) <= MOST_REFUSALS[hardship]


@pytest.mark.parametrize("hardship", HARDSHIPS)
def test_quartiles_are_the_pooled_tables(tmp_path, hardship):
    misses = []
    for number in range(TABLES):
        random = np.random.default_rng([SEED, len(MODELS), HARDSHIPS.index(hardship), number])
        frame = hard_table(random, "poisson", hardship, weighted=False)
        frame["arm"] = random.choice(["a", "b"], len(frame))
        if number % 2:
            frame["x"] *= np.where(frame.arm == "a", 1, 10 ** random.uniform(-6, -1))
        options = ["--model", "describe", "--features", "x,y", "--by", "arm"]
        lines = simulated(tmp_path, sites_of(random, frame), *options)["table"]
        assert len(lines) == 6
        for line in lines:
            rows = frame if line["group"] is None else frame[frame.arm == line["group"]]
            exact = np.quantile(rows[line["column"]], [0.25, 0.5, 0.75])
            gap = np.abs([line["q1"], line["median"], line["q3"]] - exact).max()
            assert gap <= line["grid"]
            misses.append((number, "quartile", gap and 20 * gap / (exact[2] - exact[0])))
    assert_within_tolerances(misses)


@pytest.mark.parametrize("model", MODELS)
def test_the_oracle_agrees_with_statsmodels(model):
    extras = model != "cox"  # for which statsmodels' robust errors take no weights or offset
    frame = hard_table(np.random.default_rng(0), model, "none", weighted=extras)
    frame["offset"] = extras * np.sin(frame.z)
    found = exact_fit(model, frame, ["x", "z"], frame.ward)
    if model == "cox":
        frame = frame[frame.time >= frame.time[frame.y == 1].min()]  # or its errors are NaN
        fit = sm.PHReg(frame.time, frame[["x", "z"]], frame.y)
        fit = fit.fit(groups=frame.ward.to_numpy())
        expected = pd.DataFrame({"estimate": fit.params, "error": fit.bse}, ["x", "z"])
    else:
        expected = pooled_glm(frame, model, "y ~ x + z", frame.w, frame.offset, cluster=frame.ward)
    np.testing.assert_allclose(found, expected.loc[found.index], rtol=1e-6)
