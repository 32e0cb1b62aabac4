"""A party whose column is in other units is told, whatever the column's role, and no other is."""

import re

import numpy as np
import pandas as pd
import pytest

from support import result_of, saved
from unpooled.protocols.screening import Screening

COX = ["--model", "cox", "--time", "days", "--event", "died", "--formula", "kg"]
LINEAR = ["--model", "linear", "--formula", "change ~ kg + log(dose)", "--weights", "weight"]
POISSON = ["--model", "poisson", "--formula", "visits ~ kg", "--offset", "log(years)"]
BOOSTED = ["--model", "boosted-regressor", "--label", "change", "--trees", 1, "--max-depth", 1]
ROLES = {
    "time": ([*COX, "--strata", "party"], "days", 30, 'the time "days"'),
    "outcome": (LINEAR, "change", 10, 'the outcome "change"'),
    "weights": (LINEAR, "weight", 100, 'the weight "weight"'),
    "pounds": (LINEAR, "kg", 2.2, 'column "kg"'),
    "logged": (LINEAR, "dose", 1 / 1000, 'column "dose"'),
    "offset": (POISSON, "years", 12, "the exposure behind --offset"),
    "tree": ([*BOOSTED, "--features", "kg,dose"], "dose", 38.7, 'column "dose"'),
    "describe": (["--model", "describe", "--features", "kg,days"], "kg", 1000, 'column "kg"'),
}


def site(seed, rows=150):
    random = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "kg": random.normal(75, 12, rows).round(1),
            "dose": random.lognormal(2, 0.7, rows),
            "grade": random.choice([1, 2, 3], rows, p=random.dirichlet([0.5] * 3)),
            "days": np.ceil(random.exponential(200, rows)),
            "died": random.integers(0, 2, rows),
            "change": random.normal(0, 3, rows),
            "weight": random.uniform(0.5, 2, rows),
            "years": random.uniform(0.5, 3, rows),
            "visits": random.poisson(3, rows),
        }
    )


def unit_warnings(folder, frames, *study):
    warnings = result_of("simulate", *saved(folder, *frames), *study)["warnings"]
    return [text.removeprefix(str(folder))[1:] for text in warnings if "the same units" in text]


def rescaled(frame, column, factor):
    return frame.assign(**{column: frame[column] * factor})


@pytest.mark.parametrize(
    ("role", "privacy"),
    [(role, privacy) for role in ROLES for privacy in ("mpc", "basic")]
    + [("time", "guarded"), ("outcome", "guarded")],
)
def test_only_the_site_in_other_units_is_told(tmp_path, role, privacy):
    study, column, factor, named = ROLES[role]
    frames = [site(0), rescaled(site(1), column, factor), site(2)]
    (warning,) = unit_warnings(tmp_path, frames, *study, "--privacy", privacy)
    assert warning.startswith(f"b.csv, {named} has a typical size of ")
    geometric_mean = np.exp(np.log(frames[1][column].abs()).mean())
    assert float(re.search(r"size of (\S+)", warning)[1]) == pytest.approx(geometric_mean, rel=0.15)


@pytest.mark.parametrize("privacy", ["mpc", "basic"])
def test_a_site_that_does_not_compute_is_told_of_its_times(tmp_path, privacy):
    frames = [*map(site, range(4)), rescaled(site(4), "days", 1 / 365)]
    strata = ["--strata", "party"] * (privacy == "basic")
    (warning,) = unit_warnings(tmp_path, frames, *COX, *strata, "--privacy", privacy)
    assert warning.startswith('e.csv, the time "days"')


@pytest.mark.parametrize(("factors", "told"), [([1, 30], "ab"), ([1, 1, 30, 30], "abcd")])
def test_all_are_told_where_no_units_have_a_majority(tmp_path, factors, told):
    frames = [rescaled(site(k), "days", factor) for k, factor in enumerate(factors)]
    warnings = unit_warnings(tmp_path, frames, *ROLES["time"][0], "--privacy", "basic")
    assert sorted(text[0] for text in warnings) == list(told)


def test_sites_in_the_same_units_are_told_nothing_however_small(tmp_path):
    for seed in range(20):
        frames = [site(3 * seed + k, rows) for k, rows in enumerate([12, 40, 400][: 2 + seed % 2])]
        assert unit_warnings(tmp_path, frames, "--model", "describe", "--privacy", "basic") == []


@pytest.mark.parametrize(("factor", "said"), [(1000, "mostly outside"), (0.001, "a twentieth")])
def test_under_dp_a_site_goes_by_the_bounds(tmp_path, factor, said):
    pytest.importorskip("opendp")
    study = ["--label", "died", "--features", "kg", "--levels", "died=0,1", "--bounds", "kg=0:200"]
    study += ["--privacy", "dp", "--dp-epsilon", 5, "--dp-delta", 1e-5, "--max-rounds", 2]
    frames = [site(0), rescaled(site(1), "kg", factor), site(2)]
    (warning,) = unit_warnings(tmp_path, frames, *study)
    assert warning.startswith('b.csv, column "kg"') and said in warning


def test_what_the_leader_opens_is_random_bits(tmp_path, monkeypatch):
    opened, run = [], Screening.run

    def watched(program, engine, inputs):
        result = run(program, engine, inputs)
        opened.extend([result] * engine.leads)
        return result

    monkeypatch.setattr(Screening, "run", watched)
    values = np.random.default_rng(0).normal(50, 5, (3, 200, 40))
    frames = [pd.DataFrame(own).add_prefix("x") for own in values]
    study = ["--model", "linear", "--label", "x0", "--privacy", "mpc"]
    assert unit_warnings(tmp_path, frames, *study) == []
    assert 0.2 < np.mean(opened[0].masked_units) < 0.8


@pytest.mark.parametrize(("privacy", "of"), [("basic", "there"), ("mpc", "over all parties")])
def test_a_covariates_warning_quotes_true_figures(tmp_path, privacy, of):
    frames = [site(0), rescaled(site(1), "kg", 12), site(2)]
    result = result_of("simulate", *saved(tmp_path, *frames), *LINEAR, "--privacy", privacy)
    (warning,) = (text for text in result["warnings"] if "is far from" in text)
    quoted = re.search(rf"here, (?:about )?(\S+) and (\S+) {of}", warning).groups()
    kg = pd.concat(frames if privacy == "mpc" else frames[::2]).kg
    assert list(map(float, quoted)) == pytest.approx([kg.mean(), kg.std()], rel=0.04)
