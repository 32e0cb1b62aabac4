import datetime as dt
import itertools
import re
import sqlite3
import sys

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet

from export.engines import assert_same, by_onnx, by_predict, by_sqlite, run
from unpooled.cli.export import export
from unpooled.errors import InputError
from unpooled.evidence import Training
from unpooled.models.linear.design import outputs_of
from unpooled.models.linear.predictor import LinearPredictor
from unpooled.models.model import Model
from unpooled.models.model_file import save_model
from unpooled.models.registry import family_of, make_study
from unpooled.schema.types import Block, Category, Fourier, Label, Number, Schema
from unpooled.tables.spelling import level_key

AGE = Number(name="age", mean=41.5, centre=40.25, scale=12.3, bounds=(-5.0, 90.0))
SEEN = Number(name="seen", date=True, mean=18000.5, centre=18000.0, scale=700.0)
HOSTILE = ["a'); DROP TABLE data; --", 'b" */ /*', "<b>c</b>\n.quit\n", "d\\", "$1 :e ? {f} %s"]


def category(name, *levels, missing=True, other=True, yes_no=False):
    keys = tuple(map(level_key, levels))
    return Category(
        name=name, keys=keys, levels=levels, missing=missing, other=other, yes_no=yes_no
    )


CITY = category("city", "Bern", "St. Gallen", "Zürich")
CODE = category("code", "0", "1", "2.5", "10", "007", missing=False)
SMOKES = category("smokes", "no", "yes", yes_no=True, missing=False, other=False)


@pytest.fixture
def make(tmp_path):
    """Save a model with random weights, so that every level has a score of its own."""

    def make(*features, kind="svr", classes=(), rbf=False, size=1.0):
        label = Label(keys=classes, classes=classes, centre=0.0 if classes else 0.3)
        fourier = Fourier(gamma=0.1, components=70, seed=1) if rbf else None
        schema = Schema(features=features, label=label, fourier=fourier)
        shape = (outputs_of(schema), schema.inputs + 1)
        study = make_study({"model": kind, "kernel": "rbf" if rbf else "linear"}, alone=True)
        weights = size * np.random.default_rng(0).normal(size=shape)
        model = Model(
            family=family_of(study),
            study=study,
            predictor=LinearPredictor(schema=schema, weights=weights),
            training=Training(parties=("a",), rows=9, objective=0, gap_bound=0),
        )
        save_model(model, tmp_path / "model.json")
        return tmp_path / "model.json"

    return make


def predicted(model, columns):
    parquet.write_table(pa.table(columns), model.with_name("new.parquet"))
    return by_predict(model, model.with_name("new.parquet"))


def in_sqlite(model, columns, *options, **more):
    return by_sqlite(model, list(columns), zip(*columns.values(), strict=True), *options, **more)


def assert_all_same(model, columns):
    wanted = predicted(model, columns)
    assert_same(in_sqlite(model, columns), wanted)
    assert_same(by_onnx(model, columns.values()), wanted)


@pytest.mark.parametrize("rbf", [False, True])
@pytest.mark.parametrize(
    ("kind", "classes"),
    [
        *itertools.product(["svm", "perceptron", "logistic"], [("a", "b"), ("a", "b", "c", "d")]),
        *itertools.product(["svr", "elastic-net", "one-class"], [()]),
    ],
)
def test_every_model(make, kind, classes, rbf):
    model = make(AGE, CITY, CODE, SMOKES, kind=kind, classes=classes, rbf=rbf)
    rows = itertools.product(
        [None, -20.0, 1 / 3, 200.0],
        ["Bern", " ZÜRICH", "st. gallen ", "Köln", "?", "", "NA", "-"],
        ["1.0", "2.5", "10", "7", "007", ""],
        ["Y", "false", "1", "oui", "maybe", "n/a"],
    )
    columns = zip(["age", "city", "code", "smokes"], zip(*rows, strict=True), strict=True)
    assert_all_same(model, dict(columns))


@pytest.mark.parametrize("rbf", [False, True])
def test_array_model(make, rbf):
    model = make(Block(width=2, mean=(1, 2), centre=(1, 0), scale=(3, 0.7)), rbf=rbf)
    columns = {"x0": [0.5, None], "x1": [None, -4.0]}
    wanted = predicted(model, columns)
    assert_same(in_sqlite(model, columns), wanted)
    assert_same(by_onnx(model, [list(zip(*columns.values(), strict=True))]), wanted)


@pytest.mark.parametrize("classes", [("a", "b"), ("a", "b", "c")])
@pytest.mark.parametrize("size", [0.0, 500.0])
def test_ties_and_extreme_probabilities(make, classes, size):
    model = make(AGE, kind="logistic", classes=classes, size=size)
    assert_all_same(model, {"age": [-5.0, 90.0]})


def test_dates(make):
    model = make(SEEN)
    days = [dt.date(year, 1, 1) + dt.timedelta(k) for year in (1900, 2000) for k in range(800)]
    cells = [*map(str, days), "2020-02-29 23:59:58", "1969-12-31T06:00:00", "?", None]
    assert_same(in_sqlite(model, {"seen": cells}), predicted(model, {"seen": cells}))
    counts = [(day - dt.date(1970, 1, 1)).days for day in days]
    assert_same(by_onnx(model, [counts]), predicted(model, {"seen": days}))


def test_sql_reads_a_number_only_if_all_of_it_is_one(make):
    model = make(AGE)
    cells = ["".join(c) for n in range(1, 6) for c in itertools.product("1+-.e ", repeat=n)]
    cells = [cell for cell in cells if not re.fullmatch(r" *(-{0,3}|\.{0,3}|\.e) *", cell)]
    got = dict(zip(cells, in_sqlite(model, {"age": cells})["score"], strict=True))
    plain = [cell for cell in cells if re.fullmatch(r" *[+-]?(1+\.?1*|\.1+)(e[+-]?1+)? *", cell)]
    plain.remove("1e111")
    assert [cell for cell in cells if got[cell] is not None] == plain
    assert [got[cell] for cell in plain] == pytest.approx(predicted(model, {"age": plain})["score"])


@pytest.mark.parametrize("rbf", [False, True])
@pytest.mark.parametrize(
    ("feature", "cells"),
    [
        (AGE, ["4O", "1,5", "1 000", "12%", "$3", "inf", "1e999", float("inf"), "None", "1\0"]),
        (SEEN, ["2021-02-29", "2020-13-01", "03/04/2020", "2020-01-01 24:00:00", 18000]),
        (SEEN, ["2020-01-01T10:00:00+02:00", "20x0-01-01", "0000-01-01", "2020-01-00"]),
        (CITY, ["St.  Gallen", "Bern\t", "Bern\u00a0", "Ｂern", "None", "Bern\0"]),
        (CODE, ["2,5", "1e+1", ".0", "+2.5e+0", "missing"]),
        (category("day", "2020-03-04"), ["4 Mar 2020", "2020-03-04 00:00:00"]),
    ],
)
def test_sql_gives_null_for_what_it_cannot_read(make, feature, cells, rbf):
    for kind, classes in (("logistic", ("a", "b")), ("logistic", (*"abc",)), ("one-class", ())):
        got = in_sqlite(make(feature, kind=kind, classes=classes, rbf=rbf), {feature.name: cells})
        assert {value for column in got.values() for value in column} == {None}


def test_sql_matches_coded_levels_of_any_type(make):
    model = make(CODE)
    cells = [1, 1.0, "1.00", "+1", "-0.0", "2.50", 10.0, "10.", 7.0, "007", -3, "x", None]
    spelt = [None if cell is None else str(cell) for cell in cells]
    assert_same(in_sqlite(model, {"code": cells}), predicted(model, {"code": spelt}))


def test_onnx_gives_no_class_for_an_infinity(make):
    got = by_onnx(make(AGE, kind="logistic", classes=("a", "b")), [[np.inf, -np.inf]])
    assert got["prediction"] == ["", ""]
    assert np.isnan([got["score"], got["probability"]]).all()


def test_syntax_in_names_levels_and_labels_stays_text(make):
    names = [name.strip() for name in HOSTILE]
    features = [category(name, *names, "nul\0byte") for name in names]
    model = make(*features, kind="logistic", classes=tuple(HOSTILE))
    columns = {name: [*names[k:], *names[:k], "new"] for k, name in enumerate(names)}
    assert_all_same(model, columns)
    for table in HOSTILE:
        assert_same(in_sqlite(model, columns, table=table), predicted(model, columns))


def test_nul_stays_text_in_onnx_and_is_refused_in_sql(make):
    model = make(category("a\0b", "x\0y", "x"), kind="svm", classes=("n\0", "p\0q"))
    got = by_onnx(model, [["x\0y", "x", "z"]])
    assert len(set(got["score"])) == 3
    assert set(got["prediction"]) <= {"n\0", "p\0q"}
    with pytest.raises(InputError, match="NUL"):
        in_sqlite(model, {"a": ["x"]})


def test_columns_named_like_outputs_or_inner_values(make):
    names = ["score", "score_input", "prediction", "v0", "x1", "c0", "phase"]
    model = make(*(Number(name=name) for name in names), rbf=True)
    assert_all_same(model, {name: [k / 7, -1.0] for k, name in enumerate(names)})


def test_sql_fails_on_a_table_that_lacks_a_column(make):
    with pytest.raises(sqlite3.OperationalError, match="no such column"):
        in_sqlite(make(CITY), {"town": ["Bern"]})


def test_sql_keeps_the_columns_asked_for(make):
    model = make(AGE, kind="logistic", classes=("a", "b", "c"))
    columns = {"id": [7, 3], "age": [50.0, 20.0]}
    got = in_sqlite(model, columns, "--keep", "id,age")
    assert_same(got, columns | predicted(model, columns))
    with pytest.raises(InputError, match="two columns"):
        in_sqlite(model, columns, "--keep", "Prediction")


def test_sql_at_its_limits(make):
    columns = {f"x{k}": [k % 3 / 2] for k in range(1600)}
    model = make(Block(width=1600))
    assert_same(in_sqlite(model, columns), predicted(model, columns))
    with pytest.raises(InputError, match="1,601 columns"):
        in_sqlite(make(Block(width=1601)), columns)
    levels = tuple(f"l{k}" for k in range(1000))
    model = make(category("c", *levels), kind="logistic", classes=levels[:100])
    assert_all_same(model, {"c": levels[::111]})


def test_missing_onnx_names_the_install_command(make, monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "onnx", None)
    monkeypatch.delitem(sys.modules, "unpooled.export.onnx", raising=False)
    with pytest.raises(InputError, match=re.escape('pip install ".[onnx]"')):
        run(export, make(AGE), "--format", "onnx", "--out", tmp_path / "m.onnx")


def test_misuse_is_refused(make, tmp_path):
    model = make(AGE)
    with pytest.raises(InputError, match="overwritten"):
        run(export, model, "--format", "sql", "--out", model)
    with pytest.raises(InputError, match="--format sql"):
        run(export, model, "--format", "onnx", "--out", tmp_path / "m.onnx", "--table", "t")
