"""A rehearsal runs a study file on rows that are made up from its dictionary."""

import random

import numpy as np
import pytest

from support import SAMPLES, command, error_of, result_of
from unpooled.evaluation.made_up import made_up_tables
from unpooled.models.analyses import load_study_file
from unpooled.schema.conformance import as_declared, mismatches

HEAD = 'format = "unpooled-study"\nversion = 2\nprivacy = "basic"\n'
AWKWARD = """
title = "<b>Falls</b>"
[columns]
id = { kind = "identifier" }
Age = { kind = "number" }
"body mass" = { kind = "number", range = [0, inf] }
height = { kind = "number", range = [0, 250] }
ecog = { kind = "number", range = [0, 4] }
status = { kind = "number", range = [1, 2] }
start = { kind = "number", range = [0, 1000] }
stop = { kind = "number", range = [0, 1000] }
falls = { kind = "number", range = [0, inf] }
born = { kind = "date" }
seen = { kind = "date", range = ["2010-01-01", "2020-01-01"] }
arm = { kind = "category", levels = ["None", "NA", "drug"], codes = [3, 2, 1] }
due = { kind = "date" }
[derived]
bmi = "`body mass` / (height / 100)^2"
oldest = "age > 95"
years = "(seen - born) / 365.25"
due = "seen + 30"
[[analysis]]
name = "baseline"
model = "describe"
by = "party"
[[analysis]]
name = "survival"
model = "cox"
formula = "arm + cr(age, knots=[30, 50, 70]) + C(ecog) + log(bmi)"
time = "years"
event = "status"
positive = 2
strata = ["party"]
[[analysis]]
name = "rates"
model = "poisson"
formula = "falls ~ arm * oldest"
offset = "log(stop - start)"
cluster = "id"
[[analysis]]
name = "narrow"
model = "linear"
formula = "bmi ~ age + grade"
levels = { grade = ["low", "high"] }
where = "ecog == 4 and arm == 'drug' and due > '2016-01-01' and party != 'bern'"
"""


@pytest.fixture
def study(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def written(text):
        (tmp_path / "study.toml").write_text(HEAD + text, "utf-8")
        return "study.toml"

    return written


def test_with_no_option_it_writes_only_a_report_that_is_marked(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    found = result_of("rehearse", "--study", SAMPLES / "study/v2-derived.toml")
    assert (found["made_up"], found["failed"]) == (True, [])
    assert {own["privacy"] for own in found["analyses"].values()} == {"mpc"}
    assert [own["suppressed"] for own in found["analyses"].values()] == [[]] * 4
    assert [path.name for path in tmp_path.iterdir()] == ["rehearsal.html"]
    page = (tmp_path / "rehearsal.html").read_text("utf-8")
    assert "<title>Made up: " in page
    assert page.index("rehearsal on made-up rows") < page.index("<h1") < page.index("hazard ratio")


def test_open_ranges_rare_levels_and_narrow_filters(study, tmp_path):
    found = result_of("rehearse", "--study", study(AWKWARD))["analyses"]
    assert [own["suppressed"] for own in found.values()] == [[]] * 4
    assert found["narrow"]["party_names"] == ["bern", "site-1", "site-2"]
    assert found["narrow"]["rows"] >= 50
    assert "<b>" not in (tmp_path / "rehearsal.html").read_text("utf-8")


def test_it_finds_a_forgotten_option_and_still_reports_the_rest(study, tmp_path):
    said = command("rehearse", "--study", study(AWKWARD.replace("positive = 2", "")), code=2)
    assert "nothing says which is the event" in said.stderr
    assert "rate ratio" in (tmp_path / "rehearsal.html").read_text("utf-8")


def test_it_names_what_the_dictionary_lacks_and_the_cure_works(study):
    analysis = (
        '[derived]\nz = "a / b"\n[[analysis]]\nname = "n"\nmodel = "linear"\nformula = "y ~ z"'
    )
    said = error_of("rehearse", "--study", study(analysis))
    assert 'lacks "y", "a" and "b"' in said
    line = said.split("as in y")[1].split(" or ")[0]
    cured = "[columns]\n" + "".join(f"{name}{line}\n" for name in "yab") + analysis
    found = result_of("rehearse", "--study", study(cured), "--parties", "x,y", "--rows", 40)
    assert found["analyses"]["n"]["rows"] == 80


def test_ranges_that_allow_no_row_are_named(study):
    impossible = AWKWARD.replace(
        'born = { kind = "date"', 'born = { kind = "date", range = [2021-01-01, 2022-01-01]'
    )
    assert 'suits the analysis "survival"' in error_of("rehearse", "--study", study(impossible))


def test_made_up_rows_fit_any_dictionary(study):
    choose, lines = random.Random(0), ["[columns]"]
    for number in range(60):
        low = choose.choice([0, -1, 1]) * 10 ** choose.uniform(-6, 9)
        high = low + max(abs(low), 1e-6) * 10 ** choose.uniform(-3, 3)
        ends = choose.choice([(low, high), (low, np.inf), (-np.inf, high)])
        lines.append(f'x{number} = {{ kind = "number", range = [{ends[0]}, {ends[1]}] }}')
    study_file = load_study_file(
        study("\n".join(lines) + '\n[[analysis]]\nname = "n"\nmodel = "describe"'), {}
    )
    for table in made_up_tables(study_file, ["a", "b"], 50).values():
        assert mismatches(as_declared(table, study_file.dictionary), study_file.dictionary) == []
        assert min(len(set(column.numbers())) for column in table.columns) > 5
