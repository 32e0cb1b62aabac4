"""Each known way in which a result gives rows away, without the disclosure check and with it.

One audit under mpc runs both settings, so each test has the two halves from one command. The
same test for boosted leaves is in `models/trees/test_disclosure.py`.
"""

import json

import numpy as np
import pandas as pd
import pytest

from audit_cases import without_secrets
from support import clinic, command, divided, error_of, result_of, saved


@pytest.fixture(autouse=True)
def no_secrets(request, monkeypatch):
    """Only what a helper or the label's holder is shown needs real roles."""
    if not any(word in request.node.name for word in ("helper", "joint_score")):
        without_secrets(monkeypatch)


@pytest.fixture(scope="module")
def lung(data_dir):
    frame = pd.read_csv(data_dir / "lung" / "lung.csv").dropna(subset="inst")
    return frame.rename(columns=lambda name: name.replace(".", "_")).astype({"inst": int})


@pytest.fixture(scope="module")
def nmes(data_dir):
    return pd.read_csv(data_dir / "nmes" / "nmes.csv")


def unchecked(tmp_path, frames, *options):
    files = saved(tmp_path, *frames)
    return result_of("audit", *files, *options, "--min-count", 1, "--show-rows")


def study_file(tmp_path, **analyses):
    lines = ['format = "unpooled-study"', "version = 2"]
    for name, options in analyses.items():
        lines += ["[[analysis]]", f'name = "{name}"']
        lines += [f"{key} = {json.dumps(value)}" for key, value in options.items()]
    (path := tmp_path / "study.toml").write_text("\n".join(lines), "utf-8")
    return ["--study", path]


def got(found, recovery):
    """What a recovery got right, if it got nothing wrong."""
    tally = found["from_results"][recovery]
    assert tally["leaks"] and not tally["false_guesses"], tally
    return tally["recovered"]


def facts(found, recovery, column):
    return sorted(
        fact["value"]
        for fact in found["facts"]
        if (fact["recovery"], fact["about"]) == (recovery, column)
    )


def assert_stopped(found, *recoveries):
    """By default, these recoveries do no better than their controls."""
    assert found["compared"]["min_count"] == 5
    for recovery in recoveries:
        tally = found["compared"]["from_results"][recovery]
        assert not tally["leaks"], tally
        assert tally["recovered"] <= tally["control"] or recovery == "known_features", tally


def test_people_who_are_alone_in_a_cell(tmp_path, lung):
    sites = [site for number, site in lung.groupby("inst") if number in (1, 2, 4, 10, 12, 33)]
    sites = [site for site in sites if site.sex.nunique() == 2]
    found = unchecked(tmp_path, sites, "--model", "linear", "--formula", "time ~ party:C(sex) - 1")
    alone = pd.concat(sites).groupby(["inst", "sex"]).filter(lambda cell: len(cell) == 1)
    assert facts(found, "singled_out", "time") == sorted(alone.time) != []
    assert_stopped(found, "singled_out")


def test_a_knot_for_each_row_with_cells_packed_into_the_offset(tmp_path, lung):
    frame = lung[:48].assign(id=range(1, 49))
    formula = f"status ~ bs(id, knots={list(range(2, 48))}, degree=1)"
    offset = "10 * sex + 100 * age + 10000 * time"
    options = ["--model", "linear", "--formula", formula, "--offset", offset, "--no-intervals"]
    found = unchecked(tmp_path, divided(frame, 2), *options)
    assert found["rows_recovered"] == 48
    for column in ("status", "sex", "age", "time"):
        assert facts(found, "offsets", column) == sorted(frame[column])
    assert_stopped(found, "offsets", "singled_out")


def test_terms_with_a_spike_at_one_person(tmp_path, nmes):
    frame = nmes[:400].drop_duplicates("income").assign(y=lambda f: (f.insurance == "yes") * 1)
    chosen = frame[-20:]
    terms = " + ".join(f"I(1 / (income - {income + 1e-7:.7f}))" for income in chosen.income)
    found = unchecked(tmp_path, divided(frame, 2), "--model", "linear", "--formula", f"y ~ {terms}")
    assert got(found, "singled_out") >= 20
    labels = {fact["where"]: fact["value"] for fact in found["facts"] if fact["party"] == "b"}
    last = len(divided(frame, 2)[1]) + 1
    assert [labels[f"line {line}"] for line in range(last - 19, last + 1)] == list(chosen.y)
    assert_stopped(found, "singled_out")


def test_one_persons_cell_in_the_decimals_of_a_mean(tmp_path, nmes):
    frame = nmes[:160].drop_duplicates("income", keep=False)
    person = frame.iloc[-1]
    offset = f"0.01 * school / (1 + 1e18 * (income - {person.income})**2)"
    options = ["--model", "linear", "--formula", "visits ~ party - 1", "--offset", offset]
    found = unchecked(tmp_path, divided(frame, 2), *options)
    assert facts(found, "offsets", "school") == [person.school]
    assert_stopped(found, "offsets")


@pytest.mark.parametrize("is_padded", [False, True])
def test_a_baseline_table_less_ones_own_rows(tmp_path, nmes, is_padded):
    frame = nmes[["school", "visits", "age", "income", "health", "gender"]]
    sites = [frame[:1000], frame[1000:1060]]
    if is_padded:  # so that every group is large, whatever the others hold
        padding = frame[2000:2190].assign(school=np.arange(190) % 19)
        sites = [pd.concat([frame[:30], padding]), frame[1000:1030], frame[1030:1060]]
    found = unchecked(tmp_path, sites, "--model", "describe", "--by", "school")
    alone = frame[1000:1060].groupby("school").filter(lambda group: len(group) == 1)
    assert got(found, "table_cells") >= 5 * len(alone) > 0
    assert found["parties"][0]["rows_recovered"] >= len(alone) / 2
    assert set(alone.age) <= set(facts(found, "table_cells", "age"))
    assert_stopped(found, "table_cells", "table_counts")


def test_two_tables_whose_filters_differ_by_one_row(tmp_path, lung):
    table = {"model": "describe", "features": ["time", "age", "status", "meal_cal"]}
    known = table | {"where": "ph_ecog >= 0"}
    options = study_file(tmp_path, everyone=table, known=known)
    found = unchecked(tmp_path, divided(lung, 2), *options)
    assert found["rows_recovered"] == 1
    assert facts(found["together"], "table_differences", "time") == [
        *lung.time[lung.ph_ecog.isna()]
    ]
    assert_stopped(found["together"], "table_differences", "row_differences")


def test_a_chain_of_filters(tmp_path):
    frame = clinic(80).assign(visit=np.arange(80.0))
    table = {"model": "describe", "features": ["age", "bmi", "ward"]}
    chain = {f"t{k}": table | {"where": f"visit < {k}"} for k in range(70, 74)}
    found = unchecked(tmp_path, divided(frame, 2), *study_file(tmp_path, **chain))
    assert found["rows_recovered"] == 3
    assert facts(found["together"], "table_differences", "bmi") == sorted(frame.bmi[70:73])
    assert_stopped(found["together"], "table_differences", "row_differences")


def test_a_death_from_the_count_of_rows_left_out(tmp_path, lung):
    where = "not (age == 74 and sex == 1 and inst == 3 and status == 2)"
    options = ["--model", "describe", "--features", "ph_karno", "--where", where]
    found = unchecked(tmp_path, [lung[lung.inst != 3], lung[lung.inst == 3]], *options)
    died = len(lung) - len(lung.query(where))
    assert facts(found, "left_out", "rows outside a that do not meet the filter") == [died]
    assert_stopped(found, "left_out")


@pytest.mark.parametrize("privacy", ["mpc", "basic"])
def test_a_count_of_missing_cells_from_the_digits_of_a_mean(tmp_path, privacy):
    """At basic the count is suppressed, so only the digits can give it."""
    frame = clinic(200)[["age", "bmi"]].astype(float)
    frame.loc[[150, 160], "age"] = frame.loc[[170, 180, 190], "bmi"] = np.nan
    options = ["--model", "describe", "--privacy", privacy, "--show-rows"]
    options += ["--min-count", 1] * (privacy == "mpc")
    found = result_of("audit", *saved(tmp_path, *divided(frame, 2)), *options)
    for column, count in {"age": 2, "bmi": 3}.items():
        about = f"rows outside a whose {column} is (missing)"
        assert facts(found, "table_counts", about) == [count]
    if privacy == "mpc":
        assert_stopped(found, "table_counts")


def test_rare_values_of_the_label_under_positive(tmp_path, nmes):
    sites = divided(nmes[:600], 2)
    options = ["--model", "logistic", "--label", "visits", "--positive", 0, "--features", "age"]
    found = unchecked(tmp_path, sites, *options)
    assert got(found, "named_values") == sum((s.visits.value_counts() < 5).sum() for s in sites)
    assert_stopped(found, "named_values")


def test_record_numbers_as_the_label(tmp_path):
    frame = clinic(200).assign(record=np.arange(200) + 70_000)
    options = ["--model", "tree", "--label", "record", "--features", "bmi", "--max-depth", 1]
    found = unchecked(tmp_path, divided(frame, 2), *options, "--where", "age > 82")
    assert got(found, "named_values") == (frame.age > 82).sum()
    assert_stopped(found, "named_values")


@pytest.mark.parametrize(
    ("model", "label"),
    [
        ("linear", "pulse"),
        ("logistic", "y"),
        ("poisson", "visits"),
        ("negative-binomial", "visits"),
    ],
)
def test_a_site_of_two_rows(tmp_path, model, label):
    frame = clinic(62).assign(visits=np.random.default_rng(0).negative_binomial(2, 0.3, 62))
    frame["y"] = (frame.y == "ill") * 1
    options = ["--model", model, "--formula", f"{label} ~ age + bmi"]
    found = unchecked(tmp_path, [frame[:60], frame[60:]], *options)
    assert got(found, "small_site") == 2
    rows = sorted((*row["values"].values(), float(row["label"])) for row in found["recovered"])
    assert rows == sorted(frame[60:][["age", "bmi", label]].itertuples(index=False, name=None))
    assert_stopped(found, "small_site")


def test_a_lone_row_from_the_model_without_another_party(tmp_path):
    frame = clinic(301)
    options = ["--model", "linear", "--formula", "pulse ~ age + bmi + ward", "--leave-party-out"]
    found = unchecked(tmp_path, [frame[:100], frame[100:300], frame[300:]], *options)
    assert [party["rows_recovered"] for party in found["parties"]] == [1, 1, 0]
    assert found["recovered"][0]["values"] == frame.iloc[300][["age", "bmi", "ward"]].to_dict()
    assert_stopped(found, "small_site")


@pytest.mark.parametrize("scoring", [["--holdout", 0.3], ["--joint-scoring"]])
def test_a_joint_score_less_ones_own_part(tmp_path, scoring):
    frame = clinic(200).rename_axis("id").reset_index()
    if "--joint-scoring" in scoring:
        frame.loc[140:, "y"] = None
    sites = [frame[["id", "pulse", "y"]], frame[["id", "age", "bmi", "ward"]]]
    options = ["--model", "logistic", "--label", "y", "--vertical", "--id", "id", *scoring]
    found = unchecked(tmp_path, sites, *options)
    assert (got(found, "joint_scores"), found["rows_recovered"]) == (180, 60)
    assert_stopped(found, "joint_scores")


@pytest.mark.parametrize("model", [["tree"], ["boosted-classifier", "--trees", 1]])
def test_a_helper_sees_the_splits_of_trees(tmp_path, model):
    options = ["--model", *model, "--label", "y", "--bins", 2, "--max-depth", 2]
    frame = clinic(200)[["pulse", "age", "ward", "y"]]
    found = unchecked(tmp_path, divided(frame, 2), *options)
    tally = found["from_results"]["helper_splits"]
    assert got(found, "helper_splits") > tally["control"] and tally["by"] == ["helper"]


@pytest.mark.parametrize("model", ["poisson", "negative-binomial", "cox"])
def test_every_regression_gives_away_someone_who_is_alone_in_a_level(tmp_path, model):
    random = np.random.default_rng(1)
    frame = clinic(160).assign(
        visits=random.negative_binomial(2, 0.3, 160),
        days=random.exponential(100, 160).round(3),
        died=random.binomial(1, 0.4, 160),
    )
    frame.loc[[0, 150], "ward"] = "attic"
    frame.loc[150, ["days", "died"]] = 5.0, 1
    label = "died" if model == "cox" else "visits"
    options = ["--formula", "visits ~ age + ward"]
    if model == "cox":
        options = ["--formula", "age + ward", "--time", "days", "--event", "died"]
    found = unchecked(tmp_path, divided(frame, 2), "--model", model, *options)
    assert facts(found, "singled_out", label) == sorted(frame[label][[0, 150]])
    assert_stopped(found, "singled_out")


def test_a_label_from_two_models_whose_filters_differ_by_one_row(tmp_path):
    frame = clinic(120).assign(visit=np.arange(120.0))
    model = {"model": "linear", "formula": "pulse ~ age + bmi"}
    options = study_file(tmp_path, first=model, second=model | {"where": "visit < 119"})
    found = unchecked(tmp_path, divided(frame, 2), *options)
    assert facts(found["together"], "model_differences", "pulse") == [frame.pulse[119]]
    assert_stopped(found["together"], "model_differences")


def test_an_analysis_that_the_check_refuses_gives_nothing_away(tmp_path):
    frame, report = clinic(62), tmp_path / "report.html"
    files = saved(tmp_path, frame[:60], frame[60:])
    options = ["--model", "linear", "--formula", "pulse ~ age + bmi"]
    found = result_of("audit", *files, *options, "--report", report)
    assert (found["stopped"], found["rows_recovered"]) == ("refused", 0)
    assert found["compared"]["from_results"]["small_site"]["recovered"] == 2
    for text in (command("audit", *files, *options).stdout, report.read_text("utf-8")):
        assert "with --min-count 1, a worked out 2 of 2 rows" in " ".join(text.split())
        assert "nothing, since the disclosure check refuses it" in text
        assert str(frame.pulse[61]) not in text


def test_a_mistake_is_not_taken_for_a_refusal(tmp_path):
    files = saved(tmp_path, *divided(clinic(), 2))
    message = error_of("audit", *files, "--model", "linear", "--formula", "pulse ~ height")
    assert 'has no column "height"' in message


def test_an_ordinary_study_gives_nothing_away(tmp_path):
    options = study_file(
        tmp_path,
        table={"model": "describe", "by": "y"},
        crude={"model": "linear", "formula": "pulse ~ y"},
        adjusted={"model": "linear", "formula": "pulse ~ y + age + ward"},
    )
    files, report = saved(tmp_path, *divided(clinic(300), 2)), tmp_path / "report.html"
    found = result_of("audit", *files, *options, "--report", report)
    for part in (*found["analyses"].values(), found["together"]):
        assert not [name for name, tally in part["from_results"].items() if tally["leaks"]]
    assert "All analyses together" in report.read_text("utf-8")


def test_the_audit_says_that_only_dp_bounds_a_search_of_few_labels(tmp_path):
    frame = clinic(130)
    options = ["--model", "logistic", "--formula", "y ~ age + bmi + pulse + I(age * bmi) + ward"]
    files = saved(tmp_path, frame[:100], frame[100:])
    found = result_of("audit", *files, *options, "--positive", "ill")
    assert got(found, "few_outsiders") == found["labels_recovered"] == 30
    assert "Only the noise of --privacy dp bounds this" in found["reason"]


def test_a_band_of_the_joint_score_shows_a_column_that_outweighs_the_rest(tmp_path):
    frame = clinic(160).rename_axis("id").reset_index()
    frame["old"] = np.where(frame.age > 55, "yes", "no")
    frame.loc[120:, "y"] = None
    files = saved(tmp_path, frame[["id", "pulse", "y"]], frame[["id", "old"]])
    options = ["--model", "logistic", "--label", "y", "--vertical", "--id", "id"]
    found = result_of("audit", *files, *options, "--joint-scoring")
    assert got(found, "joint_scores") == 40
    assert "do without --joint-scoring" in found["reason"]
    assert result_of("audit", *files, *options)["rows_recovered"] == 0
