"""The one page of consent says who learns what, for every kind of plan."""

import pytest

from app_driver import STUDY, trial, write_plan
from support import command
from unpooled.models.plan_file import load_plan
from unpooled.runs.consent_page import consent_of, page_and_list

SIX_MORE = """
[[analysis]]
name = "curves"
model = "kaplan-meier"
time = "days"
event = "died"
by = "arm"

[[analysis]]
name = "crude"
model = "cox"
formula = "arm"
time = "days"
event = "died"

[[analysis]]
name = "adjusted"
model = "cox"
formula = "arm + age + sex"
time = "days"
event = "died"

[[analysis]]
name = "women"
model = "logistic"
formula = "died ~ arm + band"
where = "sex == 'female'"

[[analysis]]
name = "rates"
model = "poisson"
formula = "died ~ arm + age"
offset = "log(days)"

[[analysis]]
name = "follow-up"
model = "linear"
formula = "days ~ arm * sex + age"

[derived]
band = "cut(age, [40, 65])"
"""
LOGISTIC = ["--model", "logistic", "--formula", "died ~ age + arm"]
SPLIT = ["--vertical", "--id", "case", "--label", "died", "--model", "logistic"]


def flat(text):
    return " ".join(text.split())


def consent_to(folder, sites, *options, helper=False, name="a"):
    if helper:
        command("keygen", "h", "--dir", folder)
        options = (*options, "--helper", folder / "h.pub")
    return consent_of(load_plan(write_plan(folder, sites, *options)), name)


def test_eight_analyses_take_under_400_words_and_the_exact_list_is_one_step_away(tmp_path):
    (study := tmp_path / "study.toml").write_text(STUDY + SIX_MORE)
    trial().to_csv(table := tmp_path / "bern.csv", index=False)
    plan = write_plan(tmp_path, ["basel", "bern", "chur", "davos"], "--study", study)
    join = ["join", plan, "--key", tmp_path / "bern/bern.key", "--data", table]
    join += ["--via", tmp_path / "mail", "--out", tmp_path / "results"]
    page, exact = page_and_list(command(*join, "--terms").stdout)
    assert not (tmp_path / "mail").exists() and not list(tmp_path.glob("bern/*.state"))
    asked = command(*join, answer="n\n", code=2).stderr.partition("[y/N")[0]
    assert asked.startswith(page) and len(asked.split()) < 400
    for words in (
        "curves: time until died, per arm (kaplan-meier).",
        "rows where sex == 'female'",
        "Columns used: age, sex, days, arm, died.",
        "band = cut(age, [40, 65]); log(days)",
        "basel, bern and chur compute",
        "Any two of them together can read every row.",
    ):
        assert words in flat(page)
    assert "Unusual" not in page and "standard errors" not in asked
    assert exact.strip() in command(*join, answer="list\nn\n", code=2).stderr
    assert "standard errors" in exact


def test_someone_who_passes_yes_is_told_of_the_exact_list(tmp_path):
    trial().to_csv(table := tmp_path / "a.csv", index=False)
    plan = write_plan(tmp_path, "abcd", *LOGISTIC)
    join = ["join", plan, "--key", tmp_path / "d/d.key", "--data", table, "--yes", "--no-wait"]
    join += ["--via", tmp_path / "mail", "--out", tmp_path / "model.json"]
    said = command(*join, code=75).stderr
    assert "Who learns what" in said and "add --terms" in said and "This will leave" not in said
    assert "This will leave" in command(*join, "--terms").stdout


@pytest.mark.parametrize(
    ("sites", "options", "unusual"),
    [
        ("abc", [*LOGISTIC, "--privacy", "guarded"], "ANOTHER SITE CAN WORK OUT EXACT ROWS"),
        ("abc", [*LOGISTIC, "--privacy", "basic"], "CAN OFTEN WORK OUT EXACT ROWS"),
        ("abc", ["--label", "died", "--privacy", "dp", "--dp-epsilon", 2], "epsilon 2 and"),
        ("abc", [*LOGISTIC, "--min-count", 1], "THE DISCLOSURE CHECK IS OFF"),
        ("abc", [*LOGISTIC, "--min-count", 3], "lowered from 5 to 3"),
        ("abc", [*LOGISTIC, "--privacy", "basic", "--min-count", 1], "lowered from 5 to 1"),
        ("ab", LOGISTIC, "Two sites compute alone"),
        ("abc", ["--model", "describe", "--by", "party"], "describe single sites"),
        ("abc", [*LOGISTIC, "--leave-party-out"], "describe single sites"),
        ("abc", [*SPLIT, "--reveal-matches"], "learns which ids all share"),
        ("abc", [*SPLIT, "--reveal-matches", "--joint-scoring", "--min-count", 1], "exact scores"),
    ],
)
def test_anything_unusual_comes_first(tmp_path, sites, options, unusual):
    consent = consent_to(tmp_path, sites, *options)
    page = page_and_list(consent.text())[0]
    assert page.split("\n\n")[1].startswith("Unusual") and unusual in flat(page.split("\n\n")[1])
    study = load_plan(tmp_path / "plan.toml").study
    assert ("scrambled pieces" in flat(page)) == study.privacy.uses_engine
    assert ("A check hides" in flat(page)) == study.checks_disclosure
    assert ("Any two of them" in flat(page)) == (study.privacy.uses_engine and len(sites) > 2)


@pytest.mark.parametrize(
    ("options", "columns"),
    [
        (["--label", "died"], "EVERY column of each table."),
        (["--label", "died", "--drop", "name"], "EVERY column of each table except name."),
        (["--model", "describe", "--by", "arm"], "EVERY column of each table."),
        (["--model", "cox", "--time", "days", "--event", "died"], "EVERY column of each table."),
        (["--model", "kaplan-meier", "--time", "days", "--event", "died"], "died, days."),
        ([*LOGISTIC, "--cluster", "ward", "--where", "bmi > 20"], "died, age, arm, ward, bmi."),
    ],
)
def test_it_names_every_column_that_is_used(tmp_path, options, columns):
    assert f"Columns used: {columns}" in consent_to(tmp_path, "abc", *options).asked


@pytest.mark.parametrize("model", ["logistic", "tree"])
def test_a_helper_and_its_sites_are_told_the_same_of_what_it_learns(tmp_path, model):
    helper = consent_to(tmp_path, "ab", "--label", "died", "--model", model, helper=True, name="h")
    site = consent_of(load_plan(tmp_path / "plan.toml"), "a")
    assert [text.replace(" (you)", "") for text in helper.learnt] == site.learnt
    assert ("where each tree splits" in " ".join(site.learnt)) == (model == "tree")
    assert "a, b and h compute" in " ".join(site.learnt)
    assert "independent of every site" in helper.trusted[0] and "no two" in site.trusted[0]


def test_split_columns_with_a_helper_say_who_learns_of_which_ids(tmp_path):
    consent = consent_to(tmp_path, "ab", *SPLIT, "--joint-scoring", "--bands", 4, helper=True)
    learnt = " ".join(consent.learnt)
    assert consent.unusual == []
    assert "how many all share, but not which" in learnt
    assert "which of the ids that it wants scored" in learnt and "score band (of up to 4)" in learnt
    assert "Together with any site, it could tell which ids each site has." in learnt
