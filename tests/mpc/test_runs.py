"""Whole runs under mpc, as real processes: over a folder, over a hub, and partly by hand."""

import re
import shutil
import time
from pathlib import Path

import pandas as pd
import pytest

import oracles
import support
from consortium import Consortium, finish, needs_spu, transport_for
from regression_oracles import pooled_glm
from support import HEART, HEART_STUDY, clinic, command, divided, error_of, result_of, saved, slow

MPC = ["--label", "y", "--privacy", "mpc"]

# What may travel in envelopes beside the engine's stream: none holds a sum or a gradient.
TAGS = {
    *("knock", "welcome", "waiting", "header", "names", "shares", "job", "attempt", "stream"),
    *("hello", "sizes", "result", "summary", "confirm"),
}


def run(folder, files, via, *study, helper=False):
    group = Consortium(folder, files, *study, helper=helper)
    with transport_for(group, via):
        said = group.run()
    assert group.model()
    assert not list(folder.glob("mail/stream*"))
    for name in group.members:
        assert {tag.split("-")[0] for (tag,) in group.query(name, "SELECT tag FROM outbox")} <= TAGS
        assert_no_share_is_left(group, name)
    return group, said


def assert_no_share_is_left(group, name):
    assert group.query(name, "SELECT count(*) FROM records") == [(0,)]
    assert group.query(name, "SELECT max(length(content)) FROM inbox") == [(0,)]
    assert not group.query(name, "SELECT 1 FROM outbox WHERE tag GLOB 'sh*' AND envelope NOT NULL")


def gap_of(folder, model, frame):
    return oracles.true_gap(folder / "a/model.json", model, frame.drop(columns="y"), frame.y)


def by_hand(group, name, processes):
    """Run a party with a folder of its own, carrying files. Gives its last call's result."""
    own = group.folder / "carried"
    for _ in range(2000):
        result = group.step(name, "--via", own, code=(0, 2, 75))
        for path in re.findall(r"\S+\.envelope", result.output):
            if not (group.via / Path(path).name).exists():
                shutil.copy(path, group.via)
        if result.exit_code != 75:
            return result
        assert all(process.poll() in (None, 2) for process in processes)
        time.sleep(0.1)
        for path in group.via.glob(f"to-{name}.*"):
            shutil.copy(path, own)
    raise AssertionError(result.output)


def test_a_first_party_of_three_rows_has_no_role_and_carries_its_files(tmp_path):
    frame = clinic(243)
    files = saved(tmp_path, frame[240:], *divided(frame[:240], 3))
    four = Consortium(tmp_path, files, *MPC, "--model", "logistic", "--compute", "b,c,d")
    four.via.mkdir()
    assert "Leave --no-wait out" in four.step("b", code=2).stderr
    roles = [four.start(name) for name in "bcd"]
    last = by_hand(four, "a", roles)
    for process in roles:
        assert "b, c and d compute" in finish(process)
    assert last.exit_code == 0 and "b sends the result" in last.stderr
    assert four.model()
    assert gap_of(tmp_path, "logistic", frame) < 1e-3
    assert not four.streamed("a")
    log = " ".join(command("log", four.state("a")).stdout.split())
    assert "To b, c, in round 2: secret shares of the encoded rows" in log
    for name in four.members:
        assert_no_share_is_left(four, name)


def test_a_refusal_reaches_everyone_even_after_the_news_that_others_stopped(tmp_path):
    frame = clinic().assign(copy=lambda f: 2 * f.age + f.bmi)
    study = [*MPC, "--model", "logistic", "--intervals", "--positive", "ill"]
    four = Consortium(tmp_path, saved(tmp_path, *divided(frame, 4)), *study)
    refusal = error_of("simulate", *four.files.values(), *study).splitlines()[-1]
    assert '"copy"' in refusal
    roles = [four.start(name) for name in "abc"]
    while not four.query("d", "SELECT 1 FROM outbox WHERE tag = 'shares' AND round = 2"):
        four.step("d")
        time.sleep(0.1)
    for process in roles:
        assert refusal in finish(process, 2)
    (late,) = four.via.glob("to-d.*2.result.*")
    late.unlink()
    assert "Waiting for a" in four.step("d").stdout
    finish(
        four.start("a", "--timeout", 0.1), 3
    )  # a new run, which first sends the last words again
    assert refusal in four.step("d", code=2).stderr
    for name in "bcd":
        assert_no_share_is_left(four, name)


@pytest.mark.parametrize("via", ["hub", pytest.param("folder", marks=slow)])
@pytest.mark.parametrize("helper", [False, pytest.param(True, marks=slow)])
def test_the_heart_hospitals_get_the_pooled_regression_in_secret(data_dir, tmp_path, via, helper):
    """No level is named, so this is what a consortium gets by default."""
    files = support.heart_files(data_dir)[: 2 if helper else 4]
    formula = "num ~ age + sex + C(cp) + thalach + exang + oldpeak"
    study = ["--columns", HEART, "--formula", formula, "--positive", "1,2,3,4"]
    run(tmp_path, files, via, *study, "--model", "logistic", helper=helper)
    shown = result_of("show", tmp_path / "a/model.json")
    assert shown["privacy"] == "mpc"

    pooled = pd.concat(pd.read_csv(own, names=HEART.split(","), na_values="?") for own in files)
    pooled = pooled.assign(num=(pooled.num > 0).astype(int), cp=pooled.cp.astype(int))
    expected = pooled_glm(pooled.reset_index(), "logistic", formula)
    found = pd.DataFrame(shown["intervals"]).set_index("name")
    assert ((found.estimate - expected.estimate) / expected.error).abs().max(skipna=False) < 0.01
    assert dict(found.standard_error) == pytest.approx(dict(expected.error), rel=0.01)


@slow
@pytest.mark.parametrize("via", ["hub", "folder"])
def test_four_jobs_in_one_run_with_a_helper(tmp_path, via):
    study = [*MPC, "--kernel", "rbf", "--components", 20, "--holdout", 0.2]
    two, _ = run(tmp_path, saved(tmp_path, *divided(clinic(), 2)), via, *study, helper=True)
    assert {entry["round"] for entry in two.streamed("h")} == {1, 2, 3, 4}


@needs_spu
@slow
@pytest.mark.parametrize("via", ["hub", "folder"])
def test_two_parties_alone_train_on_spu(tmp_path, via):
    frame = clinic()
    study = [*MPC, "--model", "logistic", "--engine", "spu"]
    _, said = run(tmp_path, saved(tmp_path, *divided(frame, 2)), via, *study)
    assert "with SPU" in said["a"]
    assert gap_of(tmp_path, "logistic", frame) < 1e-3


def test_what_the_engine_cannot_serve_is_refused_at_once(tmp_path):
    files = saved(tmp_path, *divided(clinic(), 2))
    assert "nothing is released" in command("simulate", files[0], *MPC).stderr
    assert "two of the parties" in error_of("simulate", *files, *MPC, "--compute", "a,b,z")


@slow
@pytest.mark.parametrize(("table", "model"), [("heart", "svm"), ("wine", "elastic-net")])
def test_public_tables_come_within_a_thousandth(data_dir, tmp_path, table, model):
    if table == "heart":
        files, study, (X, y) = support.heart_files(data_dir), HEART_STUDY, support.heart(data_dir)
    else:
        files, study = support.wine_files(data_dir), ["--label", "quality"]
        X, y = support.wine(data_dir)
    study = [*study, "--model", model, "--privacy", "mpc"]
    run(tmp_path, files, "hub", *study, helper=len(files) == 2)
    assert oracles.true_gap(tmp_path / "a/model.json", model, X, y) < 1e-3


@slow
def test_one_class_on_cardio(data_dir, tmp_path):
    path = data_dir / "cardio/cardio.csv"
    files = saved(tmp_path, *divided(pd.read_csv(path), 3))
    run(tmp_path, files, "folder", "--model", "one-class", "--label", "label", "--privacy", "mpc")
    assert result_of("score", tmp_path / "a/model.json", path)["auc"] >= 0.9


@pytest.mark.parametrize(("min_count", "words"), [(5, "Before rounding, its"), (1, "Its")])
def test_an_unfinished_models_bound_is_said_to_precede_any_rounding(tmp_path, min_count, words):
    files = saved(tmp_path, *divided(clinic()[["age", "bmi", "y"]], 3))
    study = [*MPC, "--min-count", min_count, "--max-rounds", 10]
    warnings = result_of("simulate", *files, *study)["warnings"]
    assert any(f"{words} objective is at most" in text for text in warnings)
