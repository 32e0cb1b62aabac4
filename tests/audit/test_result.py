"""The audit of what secure computation opens."""

import pandas as pd
import pytest

from audit_cases import census, sites_with_a_rare_level, without_secrets
from support import clinic, command, divided, result_of, saved

MPC = ["--privacy", "mpc"]
UNCHECKED = ["--min-count", 1]
LOGISTIC = ["--label", "y", "--model", "logistic"]
LEAST_SQUARES = ["--label", "pulse", "--model", "elastic-net", "--alpha", 0]


@pytest.fixture(autouse=True)
def no_secrets(monkeypatch):
    without_secrets(monkeypatch)


def audit(tmp_path, frames, *options):
    result = result_of("audit", *saved(tmp_path, *frames), *options, "--show-rows")
    return result | {tally["name"]: tally for tally in result["recoveries"]}


def test_a_table_that_the_guard_gives_away_is_kept_by_mpc(tmp_path):
    frames = divided(census(900), 3)
    assert audit(tmp_path, frames, *LOGISTIC, "--privacy", "guarded")["rows_recovered"] > 10
    found = audit(tmp_path, frames, *LOGISTIC, *MPC, "--intervals", "--holdout", 0.2)
    assert (found["rows_recovered"], found["cells_recovered"], found["false_guesses"]) == (0, 0, 0)
    assert "the held-out metrics, for which" in found["reason"]


@pytest.mark.parametrize(
    "study",
    [[*LOGISTIC, *UNCHECKED], [*LEAST_SQUARES, *UNCHECKED], [*LOGISTIC, "--privacy", "basic"]],
)
def test_the_model_tells_the_label_of_someone_alone_in_a_level(tmp_path, study):
    found = audit(tmp_path, sites_with_a_rare_level([1], rows=150), *study)
    tally = found["lone_labels"]
    assert (tally["recovered"], tally["tried"], tally["false_guesses"]) == (1, 1, 0)
    advice = "Only mpc runs the disclosure check" if "basic" in study else "Leave --min-count at 5"
    assert advice in found["reason"]


@pytest.mark.parametrize("study", [LOGISTIC, LEAST_SQUARES])
def test_by_default_it_does_not(tmp_path, study):
    found = audit(tmp_path, sites_with_a_rare_level([1], rows=150), *study)
    assert (found["lone_labels"]["tried"], found["labels_recovered"]) == (1, 0)
    assert "Keep the disclosure check on" in found["reason"]


def test_merging_the_level_ends_that(tmp_path):
    frames = [f.replace("attic", "east") for f in sites_with_a_rare_level([1], rows=150)]
    found = audit(tmp_path, frames, *LOGISTIC, *UNCHECKED)
    assert found["labels_recovered"] == 0
    assert "read from the final model" not in found["reason"]


@pytest.mark.parametrize("study", [LOGISTIC, [*LEAST_SQUARES, "--drop", "y"]])
def test_the_model_gives_away_a_site_of_one_row(tmp_path, study):
    frame = clinic(101)
    (row,) = audit(tmp_path, [frame[:100], frame[100:]], *study, *UNCHECKED)["recovered"]
    true = frame.iloc[100]
    assert row["values"] == pytest.approx({name: true[name] for name in row["values"]})
    assert row["label"] == pytest.approx(true[study[1]], abs=1e-3)


@pytest.mark.parametrize(("own", "cells"), [(0, 1), (6, 0)])
def test_rounded_means_give_a_cell_only_if_it_is_the_only_one(tmp_path, own, cells):
    ours, theirs = divided(clinic(200), 2)
    doses = pd.Series([10.123, 31.456, 19.789, 42.321, 58.654, 27.987, 73.25])
    ours = ours.assign(dose=doses[:own])
    theirs = theirs.assign(dose=pd.Series({100: doses[6]}))
    tally = audit(tmp_path, [ours, theirs], *LOGISTIC, *UNCHECKED)["rounded_moments"]
    assert (tally["tried"], tally["recovered"], tally["false_guesses"]) == (1, cells, 0)


def test_a_coalition_of_two_roles_is_said_to_have_every_row(tmp_path):
    files, report = saved(tmp_path, *divided(clinic(), 3)), tmp_path / "report.html"
    text = command("audit", *files, *LOGISTIC, *MPC, "--report", report).stdout
    assert "all but a all all" in " ".join(text.split())
    assert "any two of a, b, c could rebuild every row" in report.read_text("utf-8")
