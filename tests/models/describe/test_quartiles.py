"""Quartiles of columns whose mean and spread say little about where they lie."""

import numpy as np
import pandas as pd
import pytest

from support import divided, result_of, saved

LEVELS = pytest.mark.parametrize("privacy", ["basic", "mpc"])


def lines_of(tmp_path, frame, *options):
    files = saved(tmp_path, *divided(frame, 3))
    return result_of("simulate", *files, "--model", "describe", *options)["table"]


def assert_near(line, cells, steps=19):
    """Within one step of NumPy's, of which so many fit into the interquartile range."""
    exact = np.quantile(cells, [0.25, 0.5, 0.75])
    assert line["grid"] <= (exact[2] - exact[0]) / steps
    found = [line["q1"], line["median"], line["q3"]]
    np.testing.assert_allclose(found, exact, rtol=0, atol=line["grid"])


def columns(rows=300):
    random = np.random.default_rng(0)
    bmi, first = random.normal(27, 4, rows).round(1), np.arange(rows) == 0
    return pd.DataFrame(
        {
            "coded": np.where(first, 99999, bmi),
            "huge": np.where(first, -1e15, bmi),
            "far": np.where(first, 0, 1e7 + bmi),
            "skewed": random.lognormal(0, 4, rows),
            "sparse": np.where(random.random(rows) < 0.6, 0, random.lognormal(-9, 5, rows)),
        }
    )


@LEVELS
def test_extreme_cells_and_skew(tmp_path, privacy):
    lines = lines_of(tmp_path, frame := columns(), "--privacy", privacy)
    assert [line["column"] for line in lines] == [*frame]
    for line in lines:
        assert_near(line, frame[line["column"]])


@LEVELS
def test_groups_on_different_scales(tmp_path, privacy):
    frame = pd.DataFrame({"unit": ["g", "kg", "t"] * 100, "bmi": columns().coded.clip(upper=50)})
    frame["bmi"] *= frame.unit.map({"g": 1e6, "kg": 1e3, "t": 1})
    overall, *groups = lines_of(tmp_path, frame, "--by", "unit", "--privacy", privacy)
    assert_near(overall, frame.bmi)
    for line, (_, rows) in zip(groups, frame.groupby("unit"), strict=True):
        assert_near(line, rows.bmi)


@pytest.mark.parametrize("value", [0, 1, 5, 1234.56])
def test_quartiles_that_are_all_one_value_are_exact(tmp_path, value):
    frame = pd.DataFrame({"dose": np.where(np.arange(300) % 6, value, columns().skewed)})
    (line,) = lines_of(tmp_path, frame, "--privacy", "mpc")
    assert [line[name] for name in ("q1", "median", "q3", "grid")] == [value, value, value, 0]


def test_a_declared_range_serves_skewed_columns(tmp_path):
    frame = columns()[["coded"]].assign(cost=np.random.default_rng(0).lognormal(6, 2, 300))
    bounds = ["--bounds", "coded=0:99999", "--bounds", "cost=0:1000000"]
    for line in lines_of(tmp_path, frame, *bounds, "--privacy", "mpc"):
        assert_near(line, frame[line["column"]])
