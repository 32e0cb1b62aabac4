"""Why a model is not the pooled one is said wherever Python or an export uses it."""

import warnings
from dataclasses import replace

import msgspec
import pytest

import unpooled
from export.engines import by_duckdb, by_postgresql, by_sqlite, run
from support import blocks, clinic, estimator
from unpooled.cli.export import export
from unpooled.models.model import Model
from unpooled.models.model_file import load_model, save_model

FRAME = clinic()


def stored(folder, **training):
    path = folder / "model.json"
    estimator("logistic").fit(FRAME[["age"]], FRAME.y, parties=blocks(240, 2)).save(path)
    model = load_model(path)
    save_model(replace(model, training=msgspec.structs.replace(model.training, **training)), path)
    return path


def test_a_finished_model_has_nothing_to_say(tmp_path):
    path = stored(tmp_path)
    with warnings.catch_warnings():
        warnings.simplefilter("error", unpooled.UnpooledWarning)
        model = unpooled.load(path)
        model.predict(FRAME)
    assert (model.unfinished_, model.withheld_) == (False, 0)


@pytest.mark.parametrize(
    ("training", "words"),
    [({"stopped": "guard", "settled": False}, "unfinished"), ({"withheld": 3}, "withheld 3 rows")],
)
def test_every_use_says_it(tmp_path, training, words):
    path = stored(tmp_path, **training)
    with pytest.warns(unpooled.UnpooledWarning, match=words):
        model = unpooled.load(path)
    assert model.unfinished_ == (words == "unfinished")
    assert model.withheld_ == training.get("withheld", 0)
    for use in (model.predict, model.predict_proba, lambda X: model.score(X, FRAME.y)):
        with pytest.warns(unpooled.UnpooledWarning, match=words):
            use(FRAME)
    run(export, path, "--format", "sql", "--out", tmp_path / "model.sql")
    assert words in (tmp_path / "model.sql").read_text(encoding="utf-8").partition("WITH")[0]
    onnx = pytest.importorskip("onnx")
    run(export, path, "--format", "onnx", "--out", tmp_path / "model.onnx")
    assert words in onnx.load(tmp_path / "model.onnx").doc_string


@pytest.mark.parametrize(
    "engine", [lambda m, name, cells: by_sqlite(m, [name], zip(cells)), by_duckdb, by_postgresql]
)
def test_a_caveat_cannot_leave_its_comment(tmp_path, monkeypatch, engine):
    path = stored(tmp_path)
    wanted = engine(path, "age", ["50"])
    caveats = [f"a{end}DROP TABLE data; '" for end in ("\n", "\r", "\0", "\u2028", "\\\n", "*/")]
    monkeypatch.setattr(Model, "caveats", lambda self: caveats)
    assert engine(path, "age", ["50"]) == wanted
    assert path.with_suffix(".sql").read_bytes().count(b"DROP TABLE") == len(caveats)


def test_an_export_says_that_a_term_is_hidden(tmp_path):
    frame, path = FRAME.assign(bmi=FRAME.bmi.mask(FRAME.index == 7, 9999)), tmp_path / "model.json"
    X, y = frame[["age", "bmi"]], frame.pulse
    unpooled.LinearRegression().fit(X, y, parties=blocks(240, 3)).save(path)
    run(export, path, "--format", "sql", "--out", tmp_path / "model.sql")
    assert 'hid the weight of "bmi"' in (tmp_path / "model.sql").read_text(encoding="utf-8")
