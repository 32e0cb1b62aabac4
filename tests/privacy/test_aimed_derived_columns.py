"""Derived columns that are aimed at one person, under the disclosure check and without it."""

import json
import re

import numpy as np
import pytest

from support import clinic, command, divided, error_of, result_of, saved

HEAD = """format = "unpooled-study"\nversion = 2\nmin_count = {}
[columns]
income = {{ kind = "number", range = [0, 1000] }}
bmi = {{ kind = "number", range = [0, 60] }}
male = {{ kind = "number", range = [0, 1] }}
y = {{ kind = "category", levels = ["well", "ill"] }}
[derived]
"""
TARGET = 200  # the row whose income is 201, which is at the third party
APART = "sets apart under 5 rows"


def people(outcome="ill"):
    frame = clinic(270).assign(income=np.arange(270) + 1, male=np.arange(270) % 2)
    frame.loc[TARGET, "y"] = outcome
    return frame


def study(folder, derived, *analyses, min_count=5):
    blocks = [f'[[analysis]]\nname = "a{k}"\n{own}' for k, own in enumerate(analyses)]
    (path := folder / "study.toml").write_text(
        "\n".join([HEAD.format(min_count) + derived, *blocks])
    )
    return path


def run(folder, *parts, frame=None, min_count=5):
    """Each analysis's result, or its error."""
    files = saved(folder, *divided(people() if frame is None else frame, 3))
    path = study(folder, *parts, min_count=min_count)
    said = command("simulate", *files, "--study", path, "--json", code=(0, 2)).stdout
    return list(json.loads(said)["analyses"].values())


def table_of(*features, more=""):
    return f'model = "describe"\nfeatures = {list(features)}\n{more}'


def linear(formula, more=""):
    return f'model = "linear"\nformula = "{formula}"\n{more}'


def figure(result, key, column, level=None, group=None):
    wanted = {"column": column, "level": level, "group": group}.items()
    return next(line[key] for line in result["table"] if wanted <= line.items())


def test_a_flag_that_one_person_holds_is_hidden(tmp_path):
    parts = 'one = "income == 201"', linear("bmi ~ one"), table_of("one")
    exact, _ = run(tmp_path, *parts, min_count=1)
    assert sum(own["estimate"] for own in exact["intervals"]) == pytest.approx(
        people().bmi[TARGET], abs=0.01
    )
    fit, table = run(tmp_path, *parts)
    assert "one=yes" in fit["suppressed"]
    assert "one=yes" not in [own["name"] for own in fit["intervals"]]
    assert [figure(table, "n", "one", level) for level in ("no", "yes")] == [None, None]


@pytest.mark.parametrize("apart", [False, True], ids=["in one table", "in two"])
def test_two_flags_that_differ_by_one_person(tmp_path, apart):
    derived, by = 'a = "income >= 201"\nb = "cut(income, [202])"', 'by = "y"'
    analyses = (
        [table_of("a", more=by), table_of("b", more=by)] if apart else [table_of("a", "b", more=by)]
    )
    exact = run(tmp_path, derived, *analyses, min_count=1)
    counts = (
        figure(exact[0], "n", "a", "yes", "ill"),
        figure(exact[-1], "n", "b", "202 and over", "ill"),
    )
    assert counts[0] - counts[1] == 1
    assert APART in run(tmp_path, derived, *analyses)[-1]["error"]
    said = command("check", tmp_path / "c.csv", "--study", tmp_path / "study.toml").stdout
    assert re.search(
        'Line 22: set apart by the conditions in "[ab]" and "[ab]"', " ".join(said.split())
    )


def test_a_derived_label_that_is_an_ordinary_column_but_for_one_persons_cell(tmp_path):
    parts = 'z = "male + (income == 201) * bmi / 100"', linear("z ~ party - 1")
    (exact,) = run(tmp_path, *parts, min_count=1)
    found = 100 * (90 * exact["intervals"][2]["estimate"] - 45)
    assert found == pytest.approx(people().bmi[TARGET], abs=0.5)
    assert APART in run(tmp_path, *parts)[0]["error"]


@pytest.mark.parametrize(
    ("derived", "analyses"),
    [
        ("z = \"income == 201 and y == 'ill'\"", [linear("bmi ~ z")]),
        ("z = \"male == 1 or (income > 200 and income < 202 and y == 'ill')\"", [table_of("z")]),
        ("z = \"cut(income + 0.5 * (y == 'ill'), [201.2, 201.7])\"", [linear("bmi ~ z")]),
        ("z = \"(income - 201)**2 + (y == 'well') < 0.5\"", [linear("bmi ~ z")]),
        ('z = "male + bmi * (income > 200) - bmi * (income > 201)"', [table_of("z")]),
        ('z = "income == 201"', [linear("pulse ~ age", 'offset = "male + z * bmi / 100"')]),
        ("", [linear("bmi ~ I(income > 200)"), linear("bmi ~ I(income > 201)")]),
        ('z = "income > 201"', [table_of("y", more='where = "income > 200"'), table_of("z", "y")]),
    ],
    ids=["and", "or", "band", "distance", "difference", "offset", "formulas", "filter"],
)
def test_the_refusal_is_the_same_whatever_the_person_holds(tmp_path, derived, analyses):
    errors = {
        run(tmp_path, derived, *analyses, frame=people(y))[-1].get("error") for y in ("ill", "well")
    }
    assert [APART in error for error in errors] == [True]


def test_a_filter_on_a_derived_column_is_judged_as_one_on_its_sources(tmp_path):
    derived = "z = \"income == 201 and y == 'ill'\""
    analyses = linear("bmi ~ age"), linear("bmi ~ age", "where = \"z == 'no'\"")
    for outcome in ("ill", "well"):
        error = run(tmp_path, derived, *analyses, frame=people(outcome))[1]["error"]
        assert 'differ from those of "a0"' in error


def test_a_comparison_in_a_formula_is_judged_without_a_study_file(tmp_path):
    files = saved(tmp_path, *divided(people(), 3))
    options = ["--model", "linear", "--formula", "pulse ~ I(male + (income == 201) * bmi / 100)"]
    assert APART in error_of("simulate", *files, *options)
    assert result_of("check", files[2], *options)["singled_out"][0]["rows"] == ["line 22"]


@pytest.mark.parametrize(
    ("derived", "analysis"),
    [
        ('z = "male + bmi / (1 + 1e12 * (income - 201)**2)"', table_of("z")),
        ('gap = "income - 200.9999"\nz = "male + bmi / gap / 1e6"', linear("z ~ age")),
        ('gap = "income - 200.9999"', linear("pulse ~ age", 'offset = "male + bmi / gap / 1e6"')),
        ('a = "(1 - (income - 201)**2 / 9e4)**4"\nz = "male + bmi * a**4"', table_of("z")),
    ],
)
def test_arithmetic_with_a_spike_is_refused_with_the_study_file(tmp_path, derived, analysis):
    arguments = "check", *saved(tmp_path, people()), "--study"
    assert "aimed at one person" in error_of(*arguments, study(tmp_path, derived, analysis))
    command(*arguments, study(tmp_path, derived, analysis, min_count=1))


@pytest.mark.parametrize("name", ["patient_id", "visit_id"])
def test_an_identifier_is_no_source(tmp_path, name):
    (file,) = saved(tmp_path, people().assign(**{name: np.arange(270)}))
    path = study(tmp_path, f'z = "{name} > 100"', linear("bmi ~ z"))
    assert "is taken for an identifier" in error_of("check", file, "--study", path)


def test_ordinary_derived_columns_pass(tmp_path):
    derived = """
    old = "age >= 65"
    band = "cut(age, [40, 65])"
    ratio = "pulse / (bmi / 10)**2"
    grade = "cut(ratio, [2, 9, 13])"
    share = "log(income + 1) * age / (age + pulse)"
    score = "old + 2 * (ward == 'attic') + (bmi > 30) + male"
    either = "y == 'ill' or ward == 'east'"
    hinge = "(age > 50) * (age - 50)"
    """
    frame = people()
    frame.loc[100, "ward"] = "attic"
    frame.loc[:9, "ward"] = "attic"
    analyses = [
        table_of("old", "band", "grade", "share", "score", more='by = "either"'),
        linear("share ~ old + grade + score + hinge", 'where = "age >= 30"'),
    ]
    assert [own.get("error") for own in run(tmp_path, derived, *analyses, frame=frame)] == [
        None
    ] * 2
