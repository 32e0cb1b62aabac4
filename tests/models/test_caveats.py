"""A model that is not the pooled one says so wherever it goes, and only then."""

import json

import numpy as np
import pytest
import statsmodels.api as sm

import oracles
from privacy.test_hessian_guard import run
from support import (
    GUARDED,
    SAMPLES,
    blocks,
    clinic,
    command,
    divided,
    estimator,
    problem,
    result_of,
    saved,
)

LOGISTIC = ["--label", "y", "--model", "logistic", *GUARDED]


def everywhere(tmp_path, frames, *options):
    """All that each command prints or writes about one study, and each JSON result."""
    files, model, page = saved(tmp_path, *frames), tmp_path / "m.json", tmp_path / "r.html"
    calls = {
        "simulate": [*files, *options, "--out", model],
        "show": [model],
        "predict": [model, files[0]],
        "score": [model, files[0]],
        "export": [model, "--format", "sql", "--out", tmp_path / "m.sql"],
    }
    said = {name: command(name, *call).output for name, call in calls.items()}
    results = {name: result_of(name, *call) for name, call in calls.items()}
    command("simulate", *files, *options, "--report", page)
    said["report"], said["methods"] = page.read_text("utf-8").rsplit("Methods", 1)
    return said, results


@pytest.mark.parametrize(
    ("rows", "options", "stopped", "unfinished"),
    [
        (60, ["--label", "y", "--privacy", "guarded"], "guard", True),
        (600, [*LOGISTIC, "--max-rounds", 2], "max_rounds", True),
        (600, LOGISTIC, "converged", False),
        (600, [*LOGISTIC, "--tol", 0, "--max-rounds", 30], "max_rounds", False),
    ],
)
def test_a_model_cut_short_is_marked_everywhere(tmp_path, rows, options, stopped, unfinished):
    said, results = everywhere(tmp_path, divided(clinic(rows), 3), *options)
    assert results["simulate"]["stopped"] == results["show"]["stopped"] == stopped
    assert {name: "unfinished" in text for name, text in said.items()} == dict.fromkeys(
        said, unfinished
    )
    assert any("unfinished" in text for text in results.pop("predict")["warnings"]) == unfinished
    assert {result["unfinished"] for result in results.values()} == {unfinished}
    assert ("m.json (unfinished)" in said["simulate"]) == unfinished
    assert "safe enough" not in said["simulate"]


def test_compare_marks_a_model_cut_short(tmp_path):
    study = ["compare", *saved(tmp_path, *divided(clinic(), 2)), *LOGISTIC, "--seeds", 1]
    assert "unfinished" in command(*study, "--max-rounds", 2).output
    assert "unfinished" not in command(*study).output


@pytest.mark.parametrize("model", ["logistic", "elastic-net", "svm"])
def test_the_mark_follows_the_true_gap(model):
    X, y = problem(model, seed=1)
    best, seen = oracles.optimum(model, oracles.standardised(X), y), set()
    for rounds in range(2, 62, 8) if model == "svm" else range(2, 20):
        fitted = estimator(model, max_rounds=rounds).fit(X, y, parties=blocks(300, 2))
        gap = oracles.objective_of(fitted, model, X, y) / best - 1
        seen.add(unfinished := fitted._model.unfinished)
        assert gap > 1e-8 if unfinished else gap <= 1e-4
    assert seen == {True, False}


def with_loners():
    a, b, c = divided(clinic(900), 3)
    b = b.copy()
    b.iloc[7, b.columns.get_loc("ward")] = "attic"
    return [a, b, c]


def test_withheld_rows_are_counted_everywhere(tmp_path):
    said, results = everywhere(tmp_path, with_loners(), "--label", "y", "--privacy", "guarded")
    for name in ("simulate", "show"):
        assert [results[name][key] for key in ("rows", "withheld", "withheld_cells")] == [899, 1, 0]
    assert "withheld 1 further row," in said.pop("methods")
    assert all("withheld 1 row " in text for text in said.values())
    assert not any("pooled optimum" in text for text in said.values())


def test_every_party_is_told_of_withheld_rows_and_cells():
    a, b, c = (frame.assign(lab=frame.pulse**2 % 7) for frame in with_loners())
    c.iloc[2:, -1] = np.nan
    _, told, _ = run([a, b, c], intervals=False)
    assert all("withheld 1 row and 2 cells" in text for text in told.values())


def test_nothing_withheld_is_zero_and_release_one_is_unknown(tmp_path):
    result = result_of("simulate", *saved(tmp_path, *divided(clinic(900), 3)), *LOGISTIC)
    assert (result["withheld"], result["warnings"]) == (0, [])
    shown = result_of("show", SAMPLES / "v1/logistic.json")
    assert shown["withheld"] is None


def test_the_report_says_what_guarded_is(tmp_path):
    said, _ = everywhere(tmp_path, divided(clinic(600), 3), *LOGISTIC)
    for part in ("report", "methods"):
        assert "disclosure control" in said[part]
        assert "exact rows" in said[part]


def rare_figures():
    frame = clinic(600).assign(stent=0)
    frame.loc[[3, 9], ["ward", "y"]] = [["attic", "ill"], ["cellar", "well"]]
    frame.loc[[4, 300, 500], ["stent", "y"]] = [[1, "ill"], [1, "well"], [1, "ill"]]
    return frame


def test_no_coefficient_is_shown_that_rests_on_a_few_rows(tmp_path):
    said, results = everywhere(
        tmp_path, divided(rare_figures(), 3), *LOGISTIC, "--privacy", "basic"
    )
    shown, rare = results["show"], ["ward=(other)", "stent"]
    figures = dict(zip(shown["columns"], shown["coefficients"][0], strict=True))
    assert [name for name, value in figures.items() if value is None] == shown["suppressed"] == rare
    assert ["stent", "-"] in [line.split() for line in said["show"].splitlines()]
    assert "stent</text>" not in said["report"]
    assert "bmi</text>" in said["report"]
    assert all(json.loads((tmp_path / "m.json").read_text())["weights"][0])


@pytest.mark.parametrize("outcomes", [["ill", "well"], ["ill", "ill"]])
@pytest.mark.parametrize("levels", [[], ["--levels", "ward=attic,east,north,west,unused"]])
def test_intervals_leave_out_a_rare_level_and_never_refer_to_it(tmp_path, levels, outcomes):

    frame = clinic(600)
    frame.loc[[3, 9], "ward"], frame.loc[[3, 9], "y"] = "attic", outcomes
    study = [*LOGISTIC, "--intervals", "--positive", "well", "--privacy", "basic", *levels]
    found = result_of("simulate", *saved(tmp_path, *divided(frame, 3)), *study)["intervals"]
    names = ["age", "bmi", "ward=north", "ward=west", "pulse", "(intercept)"]
    assert [e["name"] for e in found] == names
    assert found[2]["reference"] == "east"
    # Rows that a level predicts perfectly say nothing about the other coefficients.
    f = frame if "well" in outcomes else frame[frame.ward != "attic"]
    design = [f.age, f.bmi, f.ward == "north", f.ward == "west", f.pulse, np.ones(len(f))]
    design += [f.ward == "attic"] if "well" in outcomes else []
    fitted = sm.Logit((f.y == "well").to_numpy(float), np.column_stack(design)).fit(
        disp=0, tol=1e-12
    )
    np.testing.assert_allclose(
        [[e["estimate"], e["standard_error"]] for e in found],
        np.column_stack([fitted.params, fitted.bse])[:6],
        rtol=1e-4,
    )
