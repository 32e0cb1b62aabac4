import csv
import io
import json
import os
import pty
import subprocess
import sys

import numpy as np
import pytest
from sklearn import metrics

import unpooled
from consortium import UNPOOLED, finish, launch
from support import EVERY_WAY, GUARDED, clinic, command, divided, error_of, result_of, saved, way


@pytest.fixture
def files(tmp_path):
    return saved(tmp_path, *divided(clinic(), 3))


@pytest.fixture
def model(files, tmp_path):
    command(
        "simulate",
        *files,
        "--label",
        "y",
        "--model",
        "logistic",
        *GUARDED,
        "--out",
        tmp_path / "m.json",
    )
    return tmp_path / "m.json"


@pytest.mark.parametrize(("kind", "solver"), EVERY_WAY)
def test_simulate_predict_score_and_show(files, tmp_path, kind, solver):
    out, label = tmp_path / "m.json", "pulse" if kind in ("svr", "elastic-net") else "y"
    result = result_of(
        "simulate", *files, "--label", label, *way(kind, solver), "--privacy", "basic", "--out", out
    )
    assert (result["parties"], result["rows"], result["privacy"]) == (3, 240, "basic")
    assert (result["gap_bound"] is not None) == (kind in ("svm", "svr"))
    assert {"rounds", "stopped", "objective", "warnings"} <= set(result)
    loaded, frame = unpooled.load(out), clinic()[:80]
    rows = list(csv.DictReader(io.StringIO(command("predict", out, files[0]).stdout)))
    assert [row["prediction"] for row in rows] == list(map(str, loaded.predict(frame)))
    scored = result_of("score", out, files[0], *["--positive", "ill"] * (kind == "one-class"))
    if label == "pulse":
        assert scored["rmse"] == pytest.approx(
            metrics.root_mean_squared_error(frame.pulse, loaded.predict(frame))
        )
        assert scored["r2"] == pytest.approx(loaded.score(frame, frame.pulse))
    else:
        assert scored["auc"] == pytest.approx(
            metrics.roc_auc_score(frame.y, loaded.decision_function(frame))
        )
    assert (
        np.ravel(result_of("show", out)["coefficients"]).tolist() == loaded.coef_.ravel().tolist()
    )
    assert kind in command("show", out).stdout


def test_several_classes_have_a_score_each(files, tmp_path):
    command(
        "simulate", *files, "--label", "ward", "--model", "logistic", "--out", tmp_path / "m.json"
    )
    header = command("predict", tmp_path / "m.json", files[0]).stdout.splitlines()[0]
    assert header.startswith("prediction,score_east,score_north,score_west,probability_east")


def test_split_by_equals_a_file_each(model, tmp_path):
    clinic().assign(site=np.repeat(["a", "b", "c"], 80)).to_csv(tmp_path / "all.csv", index=False)
    options = [
        "--split-by",
        "site",
        "--label",
        "y",
        "--model",
        "logistic",
        "--out",
        tmp_path / "n.json",
    ]
    command("simulate", tmp_path / "all.csv", *options, *GUARDED)
    assert (unpooled.load(tmp_path / "n.json").coef_ == unpooled.load(model).coef_).all()


def test_predict_says_when_empty_lines_got_no_prediction(model, tmp_path):
    (tmp_path / "new.csv").write_text(
        "age,bmi,ward,pulse\n80,30,east,70\n,,,\n\n25,20,west,70\n,,,\n\n"
    )
    result = result_of("predict", model, tmp_path / "new.csv")
    assert result["prediction"] == ["ill", "well"]
    assert "2 lines among the rows got no prediction" in result["warnings"][0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--nu", 0.2], "--nu does not fit this study: it goes with --model one-class"),
        (["--gamma", 1], "--kernel rbf"),
        (["--model", "svr", "--class-weight", "balanced"], "--class-weight does not fit"),
        (["--model", "perceptron", "--solver", "lbfgs"], "--solver does not fit"),
        (["--model", "logistic", "--solver", "pegasos"], "pass --solver newton or lbfgs"),
        (["--alpha", 0], "above 0 for svm"),
        (["--alpha", "nan"], "finite"),
        (["--alpha", "0.1,1"], "only with --cv"),
        (["--max-rounds", 0], "between 1 and"),
        (["--privacy", "dp"], "--dp-epsilon"),
        (["--bounds", "age=9"], "A=LOW:HIGH"),
        (["--bounds", "age=9:1"], "LOW below HIGH"),
        (["--bounds", "ward=0:1"], "holds text"),
        (["--model", "svr"], "does not hold numbers"),
        (["--label", "bmi"], "too many for classes"),
        (["--split-by", "ward"], "divides one file"),
    ],
)
def test_a_failed_run_names_its_cause_and_keeps_the_old_model(files, model, options, message):
    before = model.read_bytes()
    assert message in error_of("simulate", *files, "--label", "y", *options, "--out", model)
    assert model.read_bytes() == before


def test_bad_places_for_a_model_are_refused_before_training(files, tmp_path):
    study = ["simulate", *files, "--label", "y", "--out"]
    assert "one of the inputs" in error_of(*study, files[0])
    assert "does not exist" in error_of(*study, tmp_path / "no/m.json")
    assert "is a folder" in error_of(*study, tmp_path)
    assert "given twice" in error_of("simulate", files[0], files[0], "--label", "y")


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: text[: len(text) // 2], "not complete JSON"),
        (lambda text: "", "not complete JSON"),
        (lambda text: "[1]", "not an unpooled model"),
        (lambda text: json.dumps(json.loads(text) | {"version": 99}), "Upgrade unpooled"),
        (lambda text: text.replace('"scale": ', '"scale": 1', 1), "checksum"),
        (lambda text: json.dumps(json.loads(text) | {"intercepts": [float("nan")]}), "damaged"),
    ],
)
def test_a_damaged_model_is_refused(files, model, damage, message):
    model.write_text(damage(model.read_text()))
    for arguments in (["show", model], ["predict", model, files[0]], ["score", model, files[0]]):
        assert message in error_of(*arguments)


def test_a_reformatted_model_still_opens(model):
    expected = result_of("show", model)
    model.write_bytes(
        json.dumps(json.loads(model.read_text()), indent=4).replace("\n", "\r\n").encode()
    )
    assert result_of("show", model) == expected


def test_weights_that_are_not_finite_are_never_saved(model):
    before, loaded = model.read_bytes(), unpooled.load(model)
    loaded._model.predictor.weights[0, 0] = np.inf
    with pytest.raises(unpooled.InputError, match="not finite"):
        loaded.save(model)
    assert model.read_bytes() == before


def test_help_and_predict_load_neither_numba_nor_scikit_learn(files, model):
    def imported(*arguments):
        said = finish(
            launch(*arguments, program=[sys.executable, "-X", "importtime", "-m", "unpooled"])
        )
        return {line.split("|")[-1].strip() for line in said.splitlines()}

    assert not imported("--help") & {"numpy", "numba", "sklearn", "pyarrow"}
    assert imported("predict", model, files[0]) & {"numpy", "numba", "sklearn"} == {"numpy"}


def test_a_terminal_gets_a_progress_bar_and_the_result_stays_clean(files):
    ours, theirs = pty.openpty()
    arguments = [*UNPOOLED, "simulate", *files, "--label", "y", "--max-rounds", "3", "--json"]
    arguments += GUARDED
    result = subprocess.run(
        arguments,
        stdout=subprocess.PIPE,
        stderr=theirs,
        env=os.environ | {"TERM": "xterm"},
        check=True,
    )
    assert json.loads(result.stdout)["rounds"] == 3
    assert b"round 3, objective" in os.read(ours, 1 << 16)
    os.close(ours)
    os.close(theirs)


def test_the_demo_sets_joint_models_beside_the_pooled_one():
    result = result_of("demo")
    assert len(result["estimates"]) == 4
    for e in result["estimates"]:
        assert e["estimate"] == pytest.approx(e["pooled_estimate"], abs=0.01 * e["standard_error"])
        assert e["standard_error"] == pytest.approx(e["pooled_standard_error"], rel=0.01)
    assert result["graded_rows_recovered"]["guarded"] > result["graded_rows_recovered"]["mpc"] == 0
    pooled, *joint = result["models"]
    lines = {(line["model"], line["privacy"]): line for line in joint}
    assert lines["joint, lbfgs", "basic"]["gap"] < 1e-4
    assert lines["joint, lbfgs", "basic"]["accuracy"] == pytest.approx(pooled["accuracy"], abs=0.01)
    assert lines["joint, pegasos", "basic"]["rows_recovered"] > 0
    assert [line["rows_recovered"] for line in joint if line["privacy"] == "guarded"] == [0, 0]
    assert all(line["gap"] <= line["gap_bound"] for line in joint)


def test_predict_names_only_cures_that_it_has(model, tmp_path):
    (path,) = saved(tmp_path, "age,bmi,ward,pulse\n4O,30,east,70\n41,30,east,70\n")
    assert error_of("predict", model, path).endswith('"4O" is not a number. Correct it.\n')


def test_a_model_of_unnamed_columns_says_that_it_reads_a_file_in_order(tmp_path):
    frame = clinic()[["age", "bmi", "y"]]
    unpooled.SVC().fit(frame[["age", "bmi"]].to_numpy(), frame.y).save(tmp_path / "m.json")
    result = result_of("predict", tmp_path / "m.json", *saved(tmp_path, frame[["bmi", "age"]]))
    assert "taken in order" in result["warnings"][0]


def test_a_warning_under_split_by_names_the_party(tmp_path):
    frame = clinic().assign(bmi=lambda f: f.bmi.where(f.ward != "east"))
    study = ["--split-by", "ward", "--label", "y", "--privacy", "basic"]
    (warning,) = result_of("simulate", *saved(tmp_path, frame), *study)["warnings"]
    assert 'a.csv (east), column "bmi" is empty' in warning
