"""Each recovery finds true rows where it can, and none once the guard has closed it."""

import numpy as np
import pandas as pd
import pytest

from audit_cases import (
    ADULT_CATEGORIES,
    ADULT_MIXED,
    adult_sites,
    census,
    sites_with_a_rare_level,
)
from support import ADULT, GUARDED, clinic, command, divided, result_of, saved, slow
from unpooled.audit.linear_trial import LinearTrial

LOGISTIC = ["--label", "y", "--model", "logistic"]
INTERVALS = ["--intervals", "--positive", "well"]
BASIC = ["--privacy", "basic"]


@pytest.fixture
def audit(tmp_path):
    """The command's result. Every row that it claims is checked against the files."""

    def run(frames, *options):
        study = options if "--model" in options else [*LOGISTIC[2:], *options]
        files = saved(tmp_path, *frames)
        result = result_of("audit", *files, *LOGISTIC[:2], *GUARDED, *study, "--show-rows")
        for row in result["recovered"]:
            true = frames["abcde".index(row["party"])].iloc[int(row["where"].split()[1]) - 2]
            for name, value in row["values"].items():
                if isinstance(value, str):
                    assert value in (true[name], "(other)", "(missing)"), row
                elif not pd.isna(true[name]):
                    assert value == pytest.approx(true[name], rel=1e-5, abs=1e-4), row
        return result | {tally["name"]: tally for tally in result["recoveries"]}

    return run


def counts(tally):
    return tally["recovered"], tally["false_guesses"], tally["control"]


def few_of_a_kind(frame, most):
    return int((frame.groupby([*frame.columns[:-1]]).y.transform("size") <= most).sum())


@pytest.mark.parametrize("held", [[2], [3], [2, 2, 0]])
def test_a_rare_level_gives_its_rows_away_under_the_guard(audit, held):
    result = audit(sites_with_a_rare_level(held))
    assert counts(result["rare_levels"]) == (sum(held), 0, 0)
    assert (result["privacy"], result["rows_recovered"]) == ("guarded", sum(held))
    assert {tuple(row["recoveries"]) for row in result["recovered"]} == {("rare_levels",)}


@pytest.mark.parametrize(
    ("change", "options"),
    [
        (lambda f: f.assign(ward=1 + (f.ward == "attic")), []),
        (lambda f: f.assign(y=f.y.where(f.pulse < 80, "unsure")), []),
        (lambda f: f.assign(bmi=f.bmi + np.sin(f.index)), []),
        (lambda f: f.assign(bmi=f.bmi.where(f.index % 3 > 0)), []),
        (lambda f: f.assign(empty=np.nan)[["empty", *f.columns]], []),
        (lambda f: f.assign(site=int(f.age.sum()) % 7, year=2020), []),
        (lambda f: f, ["--class-weight", "balanced"]),
        (lambda f: f, ["--cv", 2, "--alpha", "0.01,0.001", *BASIC]),
    ],
    ids=[
        "codes",
        "three classes",
        "no decimals",
        "gaps",
        "empty",
        "constants",
        "class weights",
        "folds",
    ],
)
def test_rare_levels_of_other_tables_and_studies(audit, change, options):
    frames = [change(frame) for frame in sites_with_a_rare_level([2])]
    assert counts(audit(frames, *options)["rare_levels"]) == (2, 0, 0)


def test_a_rare_level_gives_away_the_rows_near_the_margin_of_an_svm(audit):
    found = [
        audit(sites_with_a_rare_level([2], seed=seed), "--model", "svm", "--features", "age,ward")
        for seed in range(0, 8, 2)
    ]
    assert sum(result["rare_levels"]["recovered"] for result in found) >= 2


def test_a_level_that_many_hold_is_left_alone(audit):
    result = audit(sites_with_a_rare_level([12]))
    assert (result["rows_recovered"], result["rare_levels"]["tried"]) == (0, 0)


@pytest.mark.parametrize("parties", [2, 3])
def test_a_categorical_table_is_recovered_whole_under_the_guard(audit, parties):
    frames = divided(census(600 * parties), parties)
    result = audit(frames)
    assert counts(result["whole_table"]) == (sum(few_of_a_kind(f, 4) for f in frames), 0, 0)
    assert result["whole_table"]["one_of_a_kind"] == sum(few_of_a_kind(f, 1) for f in frames)
    assert result["guessed_blind"] < result["whole_table"]["one_of_a_kind"]


def test_the_whole_table_of_an_svm_gives_labels_too(audit):
    found = [audit(divided(census(1200, seed), 2), "--model", "svm") for seed in range(3)]
    assert sum(result["labels_recovered"] for result in found) >= 30
    tallies = [result["whole_table"] for result in found]
    assert 2 * sum(t["control"] for t in tallies) < sum(t["recovered"] for t in tallies)


def test_blind_guesses_are_the_rows_that_each_side_holds_once(audit):
    frames = divided(census(600), 2)
    a, b = ({*f.drop(columns="y").drop_duplicates(keep=False).itertuples(False)} for f in frames)
    assert audit(frames)["guessed_blind"] == 2 * len(a & b) > 0


@pytest.mark.parametrize("held", [[2], [2, 9]])
@pytest.mark.parametrize("ward", [lambda f: f.ward, lambda f: (f.ward == "attic") * 1])
def test_the_hessian_gives_a_pair_away_unless_the_guard_keeps_it(audit, held, ward):
    frames = [frame.assign(ward=ward) for frame in sites_with_a_rare_level(held)]
    assert counts(audit(frames, *INTERVALS, *BASIC)["hessian_pairs"]) == (2, 0, 0)
    assert audit(frames, *INTERVALS)["hessian_pairs"]["recovered"] == 0


@pytest.mark.parametrize("parties", [2, 3])
@pytest.mark.parametrize("filled", [1, 2])
def test_agreement_gives_seldom_filled_cells_away_unless_guarded(audit, parties, filled):
    frames = divided(clinic(300), parties)
    frames[1] = frames[1].assign(bmi=lambda f: f.bmi.where(np.arange(len(f)) < filled))
    result = audit(frames, *BASIC)
    assert counts(result["agreement"]) == (filled, 0, 0)
    assert result["cells_recovered"] == filled
    assert audit(frames)["agreement"]["recovered"] == 0


@pytest.mark.parametrize("parties", [2, pytest.param(3, marks=slow)])
@pytest.mark.parametrize("model", ["logistic", "svm", "elastic-net"])
def test_the_holdout_histogram_names_rows_unless_it_is_coarse(audit, model, parties):
    frame = census(300 * parties)
    if model == "elastic-net":
        frame["y"] = frame.index % 7 + 3 * (frame.y == "yes")
    frames, study = divided(frame, parties), ["--model", model, "--holdout", 0.2]
    assert audit(frames, *study, *BASIC)["holdout"]["recovered"] > 0
    coarse = audit(frames, *study)["holdout"]
    assert coarse["tried"]
    assert counts(coarse) == (0, 0, 0)


def test_text_and_report_name_each_recovery_and_what_was_not_tried(tmp_path):
    files, report = saved(tmp_path, *sites_with_a_rare_level([2])), tmp_path / "report.html"
    text = command("audit", *files, *LOGISTIC, "--report", report, *GUARDED).stdout
    for shown in (" ".join(text.split()), report.read_text("utf-8")):
        for title in ("Rare levels", "Whole table", "Hessian pairs", "Agreement", "Holdout hist"):
            assert title in shown
        assert "2 rows, 2 of them one of a kind; false 0; control 0" in shown
        assert "Not tried, since the columns allow too many different rows" in shown


@pytest.mark.parametrize("privacy", ["basic", "guarded"])
def test_a_count_of_zero_does_not_make_a_level_safe(audit, privacy):
    result = audit(divided(clinic(600), 2), "--privacy", privacy)
    assert (result["rows_recovered"], result["recommended"]) == (0, "mpc")
    assert f"does not make {privacy} safe" in result["reason"]


@pytest.mark.parametrize(
    ("study", "level", "advice", "changed"),
    [
        (["--model", "perceptron"], "mpc", "nothing of training", ["--model", "perceptron"]),
        (["--model=svm", "--solver=pegasos"], "mpc", "nothing of training", ["--solver=pegasos"]),
        (INTERVALS, "mpc", "nothing of training", [*LOGISTIC[2:], *INTERVALS]),
        (["--cv", 2], "mpc", "nothing of training", [*LOGISTIC[2:], "--cv", 2]),
        (["--alpha", 1e-9], "dp", "too small", [*LOGISTIC[2:], "--alpha", 1e-9, "--dp-epsilon", 1]),
    ],
)
def test_the_advice_leads_to_a_study_that_the_level_serves(
    audit, tmp_path, study, level, advice, changed
):
    result = audit(divided(clinic(200), 2), *study, "--max-rounds", 10)
    assert result["recommended"] == level
    assert advice in result["reason"]
    for name in "ab":
        command("keygen", name, "--dir", tmp_path)
    keys = sorted(tmp_path.glob("*.pub"))
    command("plan", *keys, "--label", "y", "--privacy", level, *changed, "--out", tmp_path / "p")


def test_ten_times_the_columns_take_no_more_solves(audit, monkeypatch):
    """A solve costs at least a pass over the columns, so their number must not grow too."""
    svd, work = np.linalg.svd, []

    def counting(matrix, **options):
        work[-1] += matrix.size
        return svd(matrix, **options)

    monkeypatch.setattr(np.linalg, "svd", counting)
    for columns in (6, 60):
        random, frame = np.random.default_rng(0), clinic(400)
        frame.loc[7, "ward"] = "attic"
        frame = frame.join(pd.DataFrame(random.normal(size=(400, columns - 6))).add_prefix("lab"))
        work.append(0)
        result = audit(divided(frame, 2), *BASIC, "--tol", 0, "--max-rounds", 12)
        assert result["lone_columns"]["tried"] == 1
    assert 0 < work[1] <= 10 * work[0]


def test_the_work_is_bounded_and_what_is_left_is_said(audit, monkeypatch):
    few = [recovery._replace(work=1000) for recovery in LinearTrial.recoveries]
    monkeypatch.setattr(LinearTrial, "recoveries", few)
    tally = audit(sites_with_a_rare_level([2]))["rare_levels"]
    assert tally["tried"] == 0
    assert "limit on work" in tally["not_tried"][0]


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=slow) for seed in (1, 2))])
def test_adults_rare_levels_under_the_guard(audit, data_dir, seed):
    tally = audit(adult_sites(data_dir, ADULT_MIXED, [2000, 20_000], seed))["rare_levels"]
    assert tally["recovered"] >= 7
    assert tally["control"] == 0


def test_adults_whole_table_under_the_guard(audit, data_dir):
    frames = adult_sites(data_dir, ADULT_CATEGORIES, [10_000, 10_000], 0)
    tally = audit(frames)["whole_table"]
    assert tally["one_of_a_kind"] == sum(few_of_a_kind(frame, 1) for frame in frames) >= 60
    assert tally["control"] == 0


@slow
def test_adults_hessian_pairs_with_every_column(audit, data_dir):
    frames = adult_sites(data_dir, ADULT.split(",")[:-1], [2000, 20_000], 0)
    study = ["--intervals", "--positive", ">50K"]
    assert audit(frames, *study, *BASIC)["hessian_pairs"]["recovered"] >= 6
    assert audit(frames, *study)["hessian_pairs"]["recovered"] == 0
