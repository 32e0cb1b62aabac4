"""Sites that differ give the model that clean files would, or a message that names the cause."""

import csv

import numpy as np
import pandas as pd
import pytest

import oracles
import unpooled
from support import GUARDED, clinic, command, divided, error_of, result_of, saved

STUDY = ["--label", "y", "--model", "logistic", "--privacy", "basic"]


@pytest.fixture
def train(tmp_path):
    def train(*frames, options=()):
        out = tmp_path / "model.json"
        result = result_of("simulate", *saved(tmp_path, *frames), *STUDY, *options, "--out", out)
        return unpooled.load(out), result["warnings"]

    return train


@pytest.fixture
def refusal(tmp_path):
    return lambda *frames, options=(): error_of(
        "simulate", *saved(tmp_path, *frames), *STUDY, *options
    )


def assert_pooled(model, frame):
    X = frame.drop(columns="y")
    reference = oracles.pooled("logistic", Z := oracles.encoded(X), frame.y)
    assert model.coef_.shape == reference.coef_.shape
    np.testing.assert_allclose(model.predict_proba(X), reference.predict_proba(Z), atol=1e-4)


def test_a_party_with_only_a_third_class(train):
    frame = clinic().assign(
        y=lambda f: np.where(f.index >= 180, "c", np.where(f.y == "ill", "a", "b"))
    )
    model, _ = train(frame[:180], frame[180:])
    assert model.classes_.tolist() == ["a", "b", "c"]
    assert_pooled(model, frame)


def test_the_order_of_columns_and_levels_does_not_matter(train):
    a, b = divided(clinic(), 2)
    plain, _ = train(a, b)
    turned, _ = train(a, b.sort_values("ward", ascending=False)[b.columns[::-1]])
    assert turned.coef_names_ == plain.coef_names_
    np.testing.assert_allclose(turned.coef_, plain.coef_, atol=1e-9)


def test_an_extra_column_is_named_and_case_is_not_a_difference(train, refusal):
    a, b = divided(clinic()[["age", "bmi", "y"]], 2)
    b = b.rename(columns={"bmi": "BMI"}).assign(smoker="no")
    message = refusal(a, b)
    assert '"smoker" is at b but not at a' in message
    assert '--features "age,bmi"' in message
    assert "BMI" not in message
    for option in (["--features", "age,bmi"], ["--drop", "smoker"]):
        assert_pooled(train(a, b, options=option)[0], clinic()[["age", "bmi", "y"]])


def test_a_level_at_one_party_has_one_coefficient(train):
    frame = clinic()
    frame.loc[:29, "ward"] = "b"
    model, _ = train(*divided(frame, 2))
    assert model.coef_names_.count("ward=b") == 1
    assert_pooled(model, frame)


def test_levels_below_min_count_become_other_unless_another_party_names_them(train):
    frame = clinic()
    frame.loc[:2, "ward"], frame.loc[3:4, "ward"] = "secret", "south"
    frame.loc[200:209, "ward"], frame.loc[210:211, "ward"] = "south", "hidden"
    model, _ = train(*divided(frame, 2))
    wards = [name[5:] for name in model.coef_names_ if name.startswith("ward=")]
    assert wards == ["east", "north", "south", "west", "(other)"]
    assert_pooled(model, frame.replace({"secret": "zz", "hidden": "zz"}))


def test_codes_match_by_value_and_unseen_ones_are_counted(train, tmp_path):
    frame = clinic().assign(ward=lambda f: (f.ward == "east") + 1)
    a, b = divided(frame, 2)
    model, _ = train(a, b.astype({"ward": float}), options=["--categorical", "ward"])
    assert [name for name in model.coef_names_ if "ward" in name] == ["ward=1", "ward=2"]
    (new,) = saved(tmp_path, frame[:5].assign(ward=[3, 1, 3, 2, 1]))
    result = result_of("predict", tmp_path / "model.json", new)
    assert len(result["score"]) == 5
    assert '"ward": 2 rows with a rare or unseen level' in result["warnings"][0]


def test_huge_binary_and_constant_columns(train):
    frame = (
        clinic()
        .assign(bmi=lambda f: f.bmi + 1e6, flag=lambda f: f.age % 2, same=0.1)
        .drop(columns="ward")
    )
    model, _ = train(*divided(frame, 3))
    X = frame.drop(columns="y")
    reference = oracles.pooled("logistic", oracles.encoded(X), frame.y)
    assert model.stopped_ == "converged"
    np.testing.assert_allclose(
        model.coef_[0, :4], reference.coef_[0, :4] / X.std(ddof=0)[:4], rtol=1e-3
    )
    assert abs(model.coef_[0, 4]) < 1e-9
    np.testing.assert_allclose(
        X @ model.coef_[0] + model.intercept_, model.decision_function(X), atol=1e-6
    )


def test_missing_cells_and_labels(train):
    frame = clinic()
    frame.loc[::7, "bmi"], frame.loc[::9, "ward"], frame.loc[:2, "y"] = np.nan, None, None
    frame.loc[120:, "pulse"] = np.nan
    model, warnings = train(*divided(frame, 2))
    assert any("left out 3 rows with no label" in text for text in warnings)
    assert_pooled(model, frame[3:])
    frame = frame.drop(columns="pulse")
    assert_pooled(train(*divided(frame, 2), options=["--missing", "drop"])[0], frame.dropna())


def test_declared_levels_and_bounds(train):
    frame = clinic()
    options = ["--levels", "ward=east,north", "--bounds", "age=30:70"]
    model, warnings = train(*divided(frame, 2), options=options)
    assert "ward=(other)" in model.coef_names_
    assert any("clipped to the bounds 30 and 70" in text for text in warnings)
    assert_pooled(model, frame.assign(age=frame.age.clip(30, 70)))


def test_dates_are_days(train):
    frame = clinic()
    days = pd.Timestamp("2020-01-01") + pd.to_timedelta(frame.age * 3, unit="D")
    a, b = divided(frame.assign(age=days), 2)
    model, _ = train(a, b.assign(age=b.age.dt.strftime("%d.%m.%Y")))
    np.testing.assert_allclose(
        3 * model.coef_[0, 0], train(*divided(frame, 2))[0].coef_[0, 0], rtol=1e-6
    )


@pytest.mark.parametrize("theirs", [("True", "False"), ("1", "0"), ("Y", "N"), ("JA", "nein")])
def test_spellings_of_yes_and_no_are_joined_in_features_and_labels(train, theirs):
    frame = clinic().assign(ward=lambda f: np.where(f.ward == "east", "yes", "no"))
    frame = frame.replace({"ill": "yes", "well": "no"})
    a, b = divided(frame, 2)
    model, _ = train(a, b.replace(dict(zip(("yes", "no"), theirs, strict=True))))
    assert model.classes_.tolist() == ["no", "yes"]
    assert_pooled(model, frame)


@pytest.mark.parametrize(
    "labels", [("1", "2"), ("no", "yes"), ("False", "True"), ("-1", "+1"), ("=1+1", "b")]
)
def test_predictions_use_the_labels_as_written(train, tmp_path, labels):
    frame = clinic().replace(dict(zip(("ill", "well"), labels, strict=True)))
    train(*divided(frame, 2))
    command("predict", tmp_path / "model.json", tmp_path / "a.csv", "--out", tmp_path / "out.csv")
    rows = list(csv.DictReader((tmp_path / "out.csv").read_text().splitlines()))
    assert list(rows[0]) == ["prediction", "score", "probability"]
    first = "'=1+1" if labels[0] == "=1+1" else labels[0]
    assert [row["prediction"] for row in rows] == [
        labels[1] if float(row["score"]) > 0 else first for row in rows
    ]


def test_libsvm_files_of_different_widths(tmp_path):
    files = saved(tmp_path, "+1 1:1 3:2\n-1 2:1\n+1 3:1\n", "-1 2:2 5:1\n+1 1:2\n")
    command(
        "simulate",
        *files,
        "--privacy",
        "basic",
        "--alpha",
        0.1,
        "--tol",
        1e-8,
        "--out",
        tmp_path / "m.json",
    )
    Z = np.array(
        [[1, 0, 2, 0, 0], [0, 1, 0, 0, 0], [0, 0, 1, 0, 0], [0, 2, 0, 0, 1], [2, 0, 0, 0, 0]]
    )
    reference = oracles.pooled("svm", Z, np.array([1, -1, 1, -1, 1]), alpha=0.1)
    np.testing.assert_allclose(unpooled.load(tmp_path / "m.json").coef_, reference.coef_, atol=1e-3)
    (wider,) = saved(tmp_path, "+1 1:1 9:5\n")
    result = result_of("predict", tmp_path / "m.json", wider)
    assert result["score"] == pytest.approx(
        reference.decision_function([[1, 0, 0, 0, 0]]), abs=1e-3
    )
    assert "ignored 1 value" in result["warnings"][0]


@pytest.mark.parametrize(
    ("theirs", "message"),
    [
        ("age,bmi,ward,pulse,y\n", "b.csv has no rows"),
        ("age,bmi,ward,pulse,y\n40,20,east,70,\n", "b.csv has no rows left: each has no label"),
        (
            "age,bmi,ward,pulse,y\n41,2,east,7,ill\n4O,2,east,7,ill\n42,2,east,7,ill\n",
            'b.csv, line 3, column "age": "4O" is not a number',
        ),
        ("age,bmi,ward,pulse,y\n41,inf,east,7,ill\n", 'b.csv, line 2, column "bmi"'),
        ("age,bmi,ward,pulse,y\n41,1e200,east,7,ill\n", "range of a masked sum"),
        ("age,bmi,ward,pulse,y\n41,2,east,7,ill\n41,2,east,7,ill,9\n", "b.csv, line 3"),
        ("age,bmi,ward,Age,y\n41,2,east,7,ill\n", 'b.csv, column "age" is repeated'),
        ("age,bmi,ward,pulse,y\n41,high,east,7,ill\n", '"bmi" holds numbers at a, but text at b'),
        (
            "age,bmi,ward,pulse,outcome\n41,2,east,7,ill\n",
            'b.csv has no column "y", which --label names',
        ),
        ("1 1:2\n", "a has a table file and b has a LIBSVM file"),
    ],
)
def test_faults_are_named(refusal, theirs, message):
    assert message in refusal(clinic(), theirs)


def test_one_class_overall_and_a_misspelt_drop(refusal):
    assert 'only one class, "ill"' in refusal(*divided(clinic().assign(y="ill"), 2))
    assert "leaves only one class" in refusal(*divided(clinic(), 2), options=["--positive", "sick"])
    assert '--drop names "wart"' in refusal(*divided(clinic(), 2), options=["--drop", "wart"])


@pytest.mark.parametrize(
    ("name", "make"),
    [
        ("code", lambda k: f"P{k:05}x"),
        ("patient_id", lambda k: 70_000 + 13 * k),
        ("PatientID", lambda k: f"AB{k // 6}c"),
        ("contact", lambda k: f"person{k % 7}@example.org"),
        ("story", lambda k: f"came in on the {k}th day with a bad cough"),
    ],
)
def test_identifiers_and_free_text_are_refused_without_quoting_them(refusal, train, name, make):
    frame = clinic().assign(**{name: [make(k) for k in range(240)]})
    message = refusal(*divided(frame, 2), options=["--min-count", 1])
    assert f'--drop "{name}"' in message
    assert str(make(0)) not in message
    assert_pooled(train(*divided(frame, 2), options=["--drop", name])[0], clinic())


def test_measurements_that_never_repeat_are_not_identifiers(train):
    frame = clinic().assign(
        income=np.random.default_rng(0).permutation(240) * 311, num_visits=lambda f: f.age // 3
    )
    assert_pooled(train(*divided(frame, 2))[0], frame)


@pytest.mark.parametrize(
    "change",
    [lambda bmi: bmi * 2.2, lambda bmi: bmi * 0, lambda bmi: bmi.where(bmi.index % 5 > 0, 0)],
)
def test_a_party_is_warned_of_other_units_or_zero_for_missing(train, change):
    a, b, c = divided(clinic(), 3)
    assert train(a, b, c)[1] == []
    assert any(
        'c.csv, column "bmi"' in text for text in train(a, b, c.assign(bmi=change(c.bmi)))[1]
    )


def test_levels_coded_differently_are_pointed_out(train):
    a, b = divided(clinic(), 2)
    assert any("shares no level" in text for text in train(a, b.assign(ward=b.ward.str[0]))[1])


def test_check_lists_every_refusal_and_sends_nothing(tmp_path):
    frame = clinic().astype({"age": str}).assign(name=[f"N{k}x" for k in range(240)])
    frame.loc[39, "age"], frame.loc[:4, "bmi"] = "4O", np.nan
    (path,) = saved(tmp_path, frame)
    shown = command("check", path, "--label", "y", code=2).stdout
    assert 'line 41, column "age": "4O" is not a number' in shown
    assert 'column "name" looks like an identifier' in shown
    result = result_of("check", path, "--label", "y", "--drop", "age,name")
    assert [
        (c["name"], c["kind"], c["missing"]) for c in result["columns"] if c["role"] != "unused"
    ] == [
        ("bmi", "number", 5),
        ("ward", "category", 0),
        ("pulse", "number", 0),
        ("y", "classes", 0),
    ]
    assert (
        "too small"
        in command("check", *saved(tmp_path, clinic(5)), "--label", "y", *GUARDED, code=4).stdout
    )


@pytest.mark.parametrize(
    ("change", "options", "warning"),
    [
        (
            {"y": lambda f: f.y.map({"ill": "pos", "well": "neg"})},
            ["--positive", "ill"],
            'each of these: "neg" and "pos"',
        ),
        (
            {"y": lambda f: f.y.map({"ill": "pos", "well": "neg"})},
            ["--positive", "ill"],
            "c.csv: no label is among --positive",
        ),
        (
            {},
            ["--positive", "il", "--privacy", "dp", "--dp-epsilon", 50],
            "a.csv: no label is among --positive",
        ),
        ({"bmi": np.nan}, [], 'c.csv, column "bmi" is empty'),
        (
            {"bmi": lambda f: f.bmi.where(f.index % 8 > 0)},
            ["--intervals", "--positive", "ill"],
            "treat 10 filled-in cells as observed",
        ),
        ({"age": lambda f: f.age.where(f.index % 20 > 0, -999)}, [], '"age" is -999 in 4 rows'),
        ({"pulse": lambda f: f.pulse.where(f.index % 20 > 0, 999)}, [], "--missing-values=999"),
        ({}, ["--columns", "p,q,r,s,y"], "used in the place of --columns"),
        ({}, ["--model", "svr", "--label", "bmi", "--alpha", 0.5], "holds the weights near zero"),
    ],
)
def test_what_would_quietly_spoil_the_model_is_pointed_out(train, change, options, warning):
    a, b, c = divided(clinic(), 3)
    assert any(warning in text for text in train(a, b, c.assign(**change), options=options)[1])


def test_libsvm_rows_without_labels_are_only_for_predict(tmp_path):
    labelled, bare = saved(tmp_path, "+1 1:1 3:2\n-1 2:1\n", "1:1 3:2\n2:1\n")
    assert "b.csv has no labels" in error_of("simulate", labelled, bare, "--privacy", "basic")
    command("simulate", labelled, "--out", tmp_path / "m.json")
    assert "has no labels" in error_of("score", tmp_path / "m.json", bare)
    assert result_of("predict", tmp_path / "m.json", bare)["prediction"] == ["+1", "-1"]
