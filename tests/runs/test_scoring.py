"""Scoring later with a frozen model of split columns, and study files of split columns."""

import json
import signal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import unpooled
from consortium import Consortium, Hub, finish
from mpc.test_split_columns import split_columns
from regression_oracles import pooled_glm
from support import clinic, command, error_of, result_of, sample, saved, slow
from unpooled.models import model_file
from unpooled.models.plan_file import load_plan
from unpooled.protocols.score_bands import Bands

VERTICAL = ["--vertical", "--id", "id", "--label", "y"]
COLUMNS = [["bmi", "pulse", "y"], ["age", "ward"]]
MODELS = {
    "logistic": ["--formula", "y ~ bmi + log(age) + ward", "--positive", "ill"],
    "tree": ["--label", "y", "--max-depth", 3],
    "boosted-classifier": ["--label", "y", "--trees", 3, "--max-depth", 2],
}


def later_tables(folder, columns=COLUMNS, rows=80):
    """Other people, with gaps, an unseen level, a column more and no label."""
    frame = clinic(rows, seed=1).assign(note="x")
    frame.loc[::9, "bmi"], frame.loc[1::9, "ward"], frame.loc[2, "ward"] = None, None, "attic"
    tables, joined = split_columns(frame, *([*{*own, "note"} - {"y"}] for own in columns))
    (folder := folder / "later").mkdir(exist_ok=True)
    return saved(folder, *tables), joined


def assert_bands_of_predict(scored, model, joined, folder):
    """The edges are read from the file, and the scores come from `predict` on the joined table."""
    expected = result_of("predict", model, *saved(folder, joined))
    edges = [edge for _, edge in json.loads(model.read_text("utf-8"))["scoring"]["bands"]["edges"]]
    scored = pd.read_csv(scored, dtype={"id": str})
    assert scored.id.tolist() == joined.id.tolist()
    assert scored.band.tolist() == (1 + np.searchsorted(edges, expected["score"])).tolist()
    assert scored.band.nunique() > 2


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    files = saved(folder, *split_columns(clinic(600), *COLUMNS)[0])
    for model, options in MODELS.items():
        out = folder / f"{model}.json"
        command("simulate", *files, *VERTICAL[:3], "--model", model, *options, "--out", out)
    return folder


@pytest.mark.parametrize("flags", [[], ["--reveal-matches"]])
@pytest.mark.parametrize("model", MODELS)
def test_the_bands_are_those_of_predict_on_the_joined_table(trained, tmp_path, model, flags):
    """The files come in another order and under other names, and the model's is left alone."""
    (files, joined), path = later_tables(tmp_path), trained / f"{model}.json"
    files = [file.rename(file.with_stem(f"june-{file.stem}")) for file in files[::-1]]
    before, out = path.read_bytes(), tmp_path / "scored.csv"
    found = result_of(
        "simulate", *files, "--vertical", "--score", path, "--predictions", out, *flags
    )
    assert (found["scored"], path.read_bytes()) == (64, before)
    assert_bands_of_predict(out, path, joined, tmp_path)


def test_in_python_with_fewer_bands_and_a_single_id(trained):
    path, rows = trained / "logistic.json", clinic(200, 2).assign(id=range(200))
    tables = {"x": rows[["id", "bmi"]], "z": rows[["id", "age", "ward"]]}
    fitted = unpooled.simulate(tables, vertical=True, score=path, bands=3)
    scored = pd.DataFrame(fitted.predictions_).astype({"id": int}).set_index("id").sort_index()
    assert sorted(set(scored.band)) == [1, 2, 3]
    assert scored.prediction.tolist() == fitted.predict(rows).tolist()
    one = unpooled.simulate(tables | {"x": tables["x"][7:8]}, vertical=True, score=path, bands=3)
    assert (one.predictions_["id"], one.predictions_["band"]) == (["7"], [scored.band[7]])


def test_merged_bands_keep_the_edge_at_which_the_prediction_changes():
    bands = Bands(
        [(0, x) for x in (-3.0, -2, -1, 0)], [(0, x) for x in (-4.0, -2.5, -1.5, -0.5, 1)]
    )
    assert bands.merged(2, signed=True) == Bands([(0, 0)], [(0, -1.5), (0, 1)])
    assert bands.merged(5, signed=True) == bands


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda a, b: (a, b.drop(columns="age")), [], 'b.csv lacks "age", which b had'),
        (lambda a, b: (a, b.assign(age="old")), [], '"old" is not a number'),
        (lambda a, b: (a, b.assign(ward=1)), [], 'no cell of "ward" has a level'),
        (lambda a, b: (a, b.assign(id="z" + b.id)), [], "are shared by all parties"),
        (lambda a, b: (a, b.assign(id="1")), [], "an id is repeated"),
        (lambda a, b: (a, b), ["--model", "logistic"], "is frozen, and has another --model"),
        (lambda a, b: (a, b), ["--min-count", 1], "has another --min-count"),
        (lambda a, b: (a, b), ["--bands", 50], "train it again with --bands 50"),
        (lambda a, b: (a, b), ["--out", "new.json"], "--score trains nothing"),
    ],
)
def test_what_differs_from_training_is_refused(trained, tmp_path, change, options, message):
    tables = (pd.read_csv(file, dtype={"id": str}) for file in later_tables(tmp_path)[0])
    files, model = saved(tmp_path, *change(*tables)), trained / "boosted-classifier.json"
    assert message in error_of("simulate", *files, "--vertical", "--score", model, *options)


def test_a_model_that_was_changed_or_has_no_split_columns_is_refused(trained, tmp_path):
    files, path = later_tables(tmp_path)[0], tmp_path / "model.json"
    content = json.loads((trained / "boosted-classifier.json").read_text("utf-8"))
    del content["checksum"]
    content["trees"][0][-1]["value"] = [5.0]
    path.write_text(json.dumps(content | {"checksum": model_file._checksum(content)}), "utf-8")
    assert "not the model that was sealed" in error_of("simulate", *files, "--score", path)
    command("simulate", *saved(tmp_path, clinic()), "--label", "y", "--out", path)
    assert "Use `unpooled predict`" in error_of("simulate", *files, "--score", path)


def test_a_plan_that_was_edited_to_give_exact_scores_is_refused(trained, tmp_path):
    score = ["--score", trained / "logistic.json"]
    group = Consortium(tmp_path, later_tables(tmp_path)[0], *score, helper=True)
    group.plan.write_text(group.plan.read_text("utf-8").replace("min_count = 5", "min_count = 1"))
    assert "not those that its model was trained with" in error_of(*group.arguments("b", *score))


def test_the_stored_samples_score(tmp_path):
    stored, (files, joined) = (
        Path(__file__).parents[1] / "samples/split-columns",
        later_tables(tmp_path),
    )
    plan, copy = load_plan(stored / "plan.toml"), model_file.load_model(stored / "others-copy.json")
    assert plan.study.frozen.seal == copy.scoring.seal and not copy.scoring.is_whole
    command(
        "simulate", *files, "--score", stored / "model.json", "--predictions", tmp_path / "s.csv"
    )
    assert_bands_of_predict(tmp_path / "s.csv", stored / "model.json", joined, tmp_path)
    assert "Pass that one as --score" in error_of(
        "simulate", *files, "--score", stored / "others-copy.json"
    )


@pytest.mark.parametrize("killed", sample("abh", "b"))
def test_processes_train_over_a_hub_resume_and_score_a_later_file(tmp_path, killed, trained):
    columns = COLUMNS[::-1]  # so b has the label, and leads the job although a is first
    files = saved(tmp_path, *split_columns(clinic(600), *columns)[0])
    study = [*VERTICAL, "--model", "boosted-classifier", "--trees", 8, "--max-depth", 2]
    group = Consortium(tmp_path, files, *study, helper=True)
    finished = "SELECT content FROM records WHERE tag GLOB 'checkpoint-*' ORDER BY tag"
    with Hub(group):
        running = {name: group.start(name) for name in group.members}
        group.await_row("b", finished + " LIMIT 1 OFFSET 3", running["b"])
        running[killed].send_signal(signal.SIGKILL)
        finish(running[killed], -signal.SIGKILL)
        running[killed] = group.start(killed)
        for process in running.values():
            finish(process)
    command("simulate", *files, *study, "--out", tmp_path / "simulated.json")
    models = [model_file.load_model(tmp_path / k) for k in ("b/model.json", "simulated.json")]
    assert models[0].predictor == models[1].predictor
    assert "only b, which holds the label" in error_of(
        "predict", tmp_path / "a/model.json", files[0]
    )

    later, joined = later_tables(tmp_path, columns)
    group.files, out = dict(zip("ab", later, strict=True)), tmp_path / "scored.csv"
    group.write_plan("--vertical", "--score", tmp_path / "a/model.json")
    group.forget()
    with Hub(group):
        other = ["--score", trained / "boosted-classifier.json", "--state", tmp_path / "other"]
        assert "holds another model" in error_of(*group.arguments("a", *other))
        said = group.run("--predictions", out)
    assert "only the label's holder gets the scores" in said["a"]
    assert_bands_of_predict(out, tmp_path / "b/model.json", joined, tmp_path)


STUDY = """
format = "unpooled-study"
version = 2
vertical = true
id = "id"

[columns]
id = { kind = "identifier" }
age = { kind = "number", range = [0, 120] }
bmi = { kind = "number", range = [0, 60] }
pulse = { kind = "number", range = [0, 200] }
ward = { kind = "category", levels = ["north", "east", "west"] }
y = { kind = "category", levels = ["well", "ill"] }

[derived]
decades = "age / 10"

[[analysis]]
name = "odds"
model = "logistic"
formula = "y ~ decades + bmi + ward"
positive = "ill"

[[analysis]]
name = "crossed"
model = "logistic"
formula = "y ~ age * bmi"
positive = "ill"

[[analysis]]
name = "own"
model = "linear"
formula = "pulse ~ bmi"

[[analysis]]
name = "trees"
model = "boosted-classifier"
label = "y"
positive = "ill"
trees = 2
max_depth = 2
"""


def assert_study(folder, joined):
    rows = joined.assign(decades=joined.age / 10, y=1 * (joined.y == "ill"))
    for name, model, formula, term in [
        ("odds", "logistic", "y ~ decades + bmi + ward", "decades"),
        ("own", "linear", "pulse ~ bmi", "bmi"),
    ]:
        expected = pooled_glm(rows, model, formula).loc[term]
        (found,) = (
            e for e in unpooled.load(folder / f"{name}.json").intervals_ if e["name"] == term
        )
        assert found["estimate"] == pytest.approx(
            expected.estimate, abs=0.01 * found["standard_error"]
        )
    assert unpooled.load(folder / "trees.json").score(joined, joined.y) > 0.6
    assert not (folder / "crossed.json").exists()


def test_a_study_file_serves_split_columns_and_its_models_score(tmp_path):
    columns = [["age"], ["ward"], ["bmi", "pulse", "y"]]
    (tables, joined), study = split_columns(clinic(500), *columns), tmp_path / "study.toml"
    study.write_text(STUDY, "utf-8")
    files, out = saved(tmp_path, *tables), tmp_path / "results"
    said = error_of("simulate", *files, "--study", study, "--out", out)
    assert "the columns of a term must be one party's" in said
    assert_study(out, joined)
    command("check", files[0], "--study", study)
    later, joined = later_tables(tmp_path, columns)
    joined, scored = joined.dropna(), tmp_path / "scored.csv"
    later[1].write_text(joined[["id", "ward"]].to_csv(index=False), "utf-8")
    command("simulate", *later, "--score", out / "odds.json", "--predictions", scored)
    assert_bands_of_predict(scored, out / "odds.json", joined, tmp_path)


@pytest.mark.parametrize("helper", [True, pytest.param(False, marks=slow)])
def test_a_study_file_as_processes(tmp_path, helper):
    """With a helper the third party does not compute, and it skips one analysis."""
    tables, joined = split_columns(clinic(500), ["age"], ["bmi", "pulse", "y"], ["ward"])
    (study := tmp_path / "study.toml").write_text(STUDY, "utf-8")
    flags = ["--study", study, *["--reveal-matches"] * (not helper)]
    group = Consortium(tmp_path, saved(tmp_path, *tables), *flags, helper=helper)
    running = {
        name: group.start(
            name, "--out", tmp_path / name / "results", *["--skip", "crossed"] * (name == "c")
        )
        for name in group.members
    }
    for name, process in running.items():
        finish(process, {"h": 0, "c": 2}.get(name, 3))
    assert_study(tmp_path / "b/results", joined)


@pytest.mark.parametrize("model", ["logistic", "boosted-classifier"])
def test_the_joint_model_beside_the_labels_holder_alone(tmp_path, model):
    frame = clinic(600)
    files = saved(tmp_path, *split_columns(frame, ["age", "ward"], ["bmi", "y"], shared=0.7)[0])
    study = [
        *files,
        *VERTICAL,
        "--model",
        model,
        *["--max-depth", 3, "--trees", 4, "--bins", 16] * (model != "logistic"),
    ]
    found = result_of("compare", *study, "--seeds", 1, "--holdout", 0.3)["methods"]
    auc = {method["name"]: method["auc"] for method in found}
    assert [*auc] == ["pooled", "joint", "b alone"]
    assert auc["joint"] == pytest.approx(auc["pooled"], abs=0.001 if model == "logistic" else 0.04)
    assert auc["joint"] > auc["b alone"] + 0.05 > 0.68

    local = result_of("simulate", *study, "--holdout", 0.3)["local"]
    own = pd.read_csv(files[1], dtype={"id": str}).sort_values("id")
    is_held = np.random.RandomState(0).permutation(600) < 180
    alone = result_of(
        "simulate",
        *saved(tmp_path, own[~is_held].drop(columns="id")),
        *study[5:],
        "--out",
        tmp_path / "m.json",
    )
    expected = result_of("score", tmp_path / "m.json", *saved(tmp_path, own[is_held]))
    assert [*local] == ["b"] and alone["rows"] == 420
    assert local["b"]["alone"]["auc"] == pytest.approx(expected["auc"], abs=1e-3)
