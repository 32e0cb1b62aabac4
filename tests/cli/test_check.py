"""`check` says which rows a study uses, and what `join` would refuse on this machine."""

import json
import sys

import pytest

from consortium import Consortium
from support import DP, clinic, command, divided, error_of, result_of, saved

STUDY = """
format = "unpooled-study"
version = 1
privacy = "mpc"

[[analysis]]
name = "all"
model = "describe"

[[analysis]]
name = "baseline"
model = "describe"
by = "ward"
where = "age >= 65"

[[analysis]]
name = "pulse"
model = "linear"
formula = "pulse ~ bmi"
where = "ward == 'east' and age < 80"

[[analysis]]
name = "first"
model = "linear"
formula = "pulse ~ bmi"
where = "party == 'a' or age > 50"
"""
LINEAR = ["--model", "linear", "--formula", "pulse ~ bmi", "--privacy", "mpc"]


@pytest.fixture
def without(monkeypatch):
    """Make packages unimportable, as they are where an extra was not installed."""
    from unpooled.privacy.dp.gate import opendp

    opendp.cache_clear()
    for name in ("spu", "opendp", "opendp.prelude"):
        monkeypatch.setitem(sys.modules, name, None)


def test_each_analysis_reports_the_rows_that_it_uses(tmp_path):
    frame = clinic()
    (tmp_path / "study.toml").write_text(STUDY)
    (file,) = saved(tmp_path, frame)
    expected = {
        "all": len(frame),
        "baseline": len(frame.query("age >= 65")),
        "pulse": len(frame.query("ward == 'east' and age < 80")),
    }
    for party, first in (([], len(frame)), (["--party", "b"], len(frame.query("age > 50")))):
        found = result_of("check", file, "--study", tmp_path / "study.toml", *party)["analyses"]
        assert {name: own["rows"] for name, own in found.items()} == expected | {"first": first}


def test_a_column_that_only_an_option_names_is_not_called_unused(tmp_path):
    frame = clinic().assign(years=2.5, spare=1.5)
    options = ["--model", "poisson", "--formula", "I(age) ~ bmi", "--offset", "log(years)"]
    found = result_of("check", *saved(tmp_path, frame), *options)
    roles = {column["name"]: column["role"] for column in found["columns"]}
    assert (roles["years"], roles["spare"]) == ("other", "unused")


@pytest.mark.parametrize("model", ["describe", "kaplan-meier"])
def test_an_identifier_that_names_the_groups_is_blamed_on_by(tmp_path, model):
    frame = clinic().assign(patient_id=lambda table: table.index, died=1)
    outcome = [] if model == "describe" else ["--time", "age", "--event", "died"]
    arguments = ["check", *saved(tmp_path, frame), "--model", model, *outcome, "--by", "patient_id"]
    assert '"patient_id" in --by is named like an identifier' in error_of(*arguments)


@pytest.mark.parametrize("model", [[], ["--model", "describe"], ["--model", "one-class"], LINEAR])
def test_a_filter_counts_with_or_without_a_label(tmp_path, model):
    frame = clinic()
    arguments = ["check", *saved(tmp_path, frame), *model, "--where", "age >= 65"]
    rows = len(frame.query("age >= 65"))
    assert result_of(*arguments)["used_rows"] == rows
    assert f"The study uses {rows} of the 240 rows." in command(*arguments).stdout


def test_a_plan_that_chooses_rows_by_party_asks_which_party_this_is(tmp_path):
    files = saved(tmp_path, *divided(clinic(), 3))
    plan = Consortium(tmp_path, files, *LINEAR, "--where", "party != 'a'").plan
    file = files[0].rename(tmp_path / "export.csv")
    assert "Pass --party with one of" in command("check", file, "--plan", plan).stderr
    assert result_of("check", file, "--plan", plan, "--party", "a")["used_rows"] == 0
    assert 'no party "z"' in error_of("check", file, "--plan", plan, "--party", "z")


@pytest.mark.parametrize(
    ("study", "package"), [([*LINEAR, "--engine", "spu"], "SPU"), (DP, "OpenDP")]
)
def test_a_missing_package_is_refused_in_the_words_of_join(tmp_path, request, study, package):
    files = saved(tmp_path, *divided(clinic(), 2))
    parties = Consortium(tmp_path, files, *study)
    request.getfixturevalue("without")
    checked = command("check", files[0], "--plan", parties.plan, "--json", code=2)
    refusal = json.loads(checked.stdout)["refusals"][0]
    assert package in refusal and refusal in error_of(*parties.arguments("a", "--timeout", 1))
