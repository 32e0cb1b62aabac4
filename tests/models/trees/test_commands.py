"""Trees through the command: showing, comparing, auditing, real runs and refusals."""

import json

import numpy as np
import pandas as pd
import pytest

import support
import unpooled
from consortium import Consortium, Hub, finish
from mpc.studies import study
from support import clinic, command, divided, error_of, result_of, sample, saved, slow
from unpooled.models import model_file

TREE = ["--label", "y", "--model", "tree"]
BOOST = ["--label", "y", "--model", "boosted-classifier"]
BASIC = ["--privacy", "basic"]


@pytest.fixture
def files(tmp_path):
    return saved(tmp_path, *divided(clinic(450), 3))


def test_a_tree_is_shown_as_rules_and_drawn(files, tmp_path):
    model, page = tmp_path / "m.json", tmp_path / "r.html"
    result = result_of(
        "simulate", *files, *TREE, "--holdout", 0.2, "--out", model, "--report", page
    )
    assert (result["privacy"], result["holdout"]["rows"]) == ("mpc", 90)
    assert result["holdout"]["accuracy"] > 0.65
    assert "| age " in command("show", model).stdout
    command("show", model, "--out", tmp_path / "rules.csv")
    assert pd.read_csv(tmp_path / "rules.csv").share.sum() == pytest.approx(1)
    assert "The tree" in page.read_text("utf-8")
    assert "C4.5 decision tree" in page.read_text("utf-8")


def test_compare_has_a_vote(files, tmp_path):
    options = [*BOOST, *BASIC, "--trees", 10, "--seeds", 2, "--report", tmp_path / "r.html"]
    found = {own["name"]: own for own in result_of("compare", *files, *options)["methods"]}
    assert [*found] == [
        "pooled",
        "joint",
        "vote, equal",
        "vote, by size",
        "a alone",
        "b alone",
        "c alone",
    ]
    assert found["joint"]["auc"] == found["pooled"]["auc"] > 0.75


@pytest.mark.parametrize("model", [TREE, [*BOOST, "--trees", 5]])
def test_a_memory_limit_changes_nothing(tmp_path, model):
    folders = [support.parquet_folder(tmp_path / n, clinic(30_000, k)) for k, n in enumerate("ab")]
    for name, limit in {"whole": [], "limited": ["--memory", "900MB"]}.items():
        command("simulate", *folders, *model, *BASIC, *limit, "--out", tmp_path / name)
    assert (tmp_path / "whole").read_bytes() == (tmp_path / "limited").read_bytes()


@pytest.mark.parametrize("parties", sample([2, 3], 2))
@pytest.mark.parametrize("table", ["cancer", "heart"])
@pytest.mark.parametrize("privacy", ["basic", pytest.param("mpc", marks=slow)])
def test_the_audit_links_histograms_at_basic_alone(request, tmp_path, privacy, table, parties):
    frame = support.cancer()
    if table == "heart":
        frame, labels = support.heart(request.getfixturevalue("data_dir"))
        frame = frame.assign(y=labels)
    files = saved(tmp_path, *divided(frame, parties))
    found = result_of("audit", *files, *BOOST, "--privacy", privacy, "--show-rows")
    assert (found["control_recovered"], found["recommended"]) == (0, "mpc")
    assert found["rows_recovered"] > (10 if privacy == "basic" else -1)
    assert found["labels_recovered"] == found["rows_recovered"]
    assert privacy == "basic" or found["rows_recovered"] == found["false_guesses"] == 0


def test_the_audit_of_a_single_tree(files):
    basic, secure = (result_of("audit", *files, *TREE, *own) for own in (BASIC, []))
    assert basic["rows_recovered"] == basic["labels_recovered"] > 0 == basic["false_guesses"]
    assert secure["rows_recovered"] == 0 < secure["recoveries"][1]["tried"]


@pytest.mark.parametrize(
    ("options", "opened"),
    [
        ({"model": "tree"}, {"branches", "growth", "pruning"}),
        ({"model": "boosted-classifier", "trees": 2}, {"start", "sides"}),
        (
            {"model": "boosted-regressor", "trees": 2, "label": "bmi"},
            {"start", "sides", "magnitudes"},
        ),
    ],
)
def test_only_the_trees_are_opened(options, opened):
    run = study(clinic(300), **options)
    screening = {"unit checks", "rows left out", "refusal"}
    usual = {"total rows", "gaps", "thresholds", "splits", "leaves"}
    assert {name for name, _ in run.shown} == screening | usual | opened
    assert all((value == np.rint(value)).all() for _, value in run.shown)


def test_what_is_handed_in_does_not_grow_with_the_rows():
    sent = []
    for rows in (2000, 20_000):
        frame = clinic(rows)[["age", "y"]]
        run = study(frame, 4, model="boosted-classifier", trees=2, max_depth=2)
        sent.append(sum(one.size for one in run.simulation.logs["p3"]))
    assert sent[1] < 1.2 * sent[0]


@pytest.mark.parametrize("privacy", sample(["basic", "mpc"], "mpc"))
def test_a_killed_party_resumes_from_its_last_tree(tmp_path, privacy):
    trees = 40 if privacy == "basic" else 6
    options = [*BOOST, "--privacy", privacy, "--trees", trees, "--max-depth", 2, "--bins", 16]
    four = Consortium(tmp_path, saved(tmp_path, *divided(clinic(400), 4)), *options)
    with Hub(four):
        processes = {name: four.start(name) for name in four.members}
        finished = "SELECT 1 FROM records WHERE tag = 'checkpoint' LIMIT 1 OFFSET 1"
        four.await_row("b", finished, processes["b"])
        processes["b"].kill()
        processes["b"].communicate()
        processes["b"] = four.start("b")
        for process in processes.values():
            finish(process)
    four.model()
    command("simulate", *four.files.values(), *options, "--out", tmp_path / "simulated.json")
    joined, simulated = (
        unpooled.load(tmp_path / name).predict_proba(clinic())
        for name in ("a/model.json", "simulated.json")
    )
    np.testing.assert_allclose(joined, simulated, rtol=0, atol=0 if privacy == "basic" else 2e-3)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ([*TREE, "--privacy", "guarded"], "cannot make a histogram safe"),
        ([*BOOST, "--privacy", "dp", "--dp-epsilon", 1], "noise would swamp"),
        ([*TREE, "--max-depth", 101], "between 1 and 100"),
        ([*BOOST, "--max-depth", 13], "at most 12"),
        ([*BOOST, "--trees", 10_001], "between 1 and 10000"),
        ([*TREE, "--bins", 256], "between 2 and 255"),
        ([*TREE, "--trees", 5], "--trees does not fit"),
        ([*BOOST, "--patience", 5], "Pass --holdout too"),
        (["--model", "tree", "--formula", "y ~ age * bmi"], "can only add up columns"),
    ],
)
def test_refusals(files, options, words):
    assert words in error_of("simulate", *files, *options)


@pytest.mark.parametrize(
    "damage",
    [{"children": [0, 1]}, {"column": 99}, {"column": -1}, {"routes": [7]}, {"children": [1, 999]}],
)
def test_a_damaged_tree_is_refused(files, tmp_path, damage):
    command("simulate", *files, *TREE, *BASIC, "--out", path := tmp_path / "m.json")
    content = json.loads(path.read_text())
    del content["checksum"]
    content["trees"][0][0] |= damage
    path.write_text(json.dumps(content | {"checksum": model_file._checksum(content)}))
    assert "is damaged: tree 1 " in error_of("predict", path, files[0])
