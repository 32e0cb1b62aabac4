"""However an outcome is coded, a regression gives the pooled estimate or asks for the event."""

import json
import random
import shlex
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import get_scorer

import unpooled
from coded_files import labelled, with_factors
from regression_oracles import pooled_cox, pooled_glm
from support import SLOW, command, divided, error_of, result_of, saved

MODELS = ("logistic", "poisson", "cox")


class Coding(NamedTuple):
    form: str
    absent: object  # the value of a row without the event, as a user would name it
    event: object
    codes: tuple = ()  # of those two; for a factor, their places
    is_clear: bool = True

    def save(self, site, stem):
        path, values = stem.with_suffix(f".{self.form}"), [self.absent, self.event]
        if self.form in ("sav", "dta"):
            coded = site.assign(event=np.take(self.codes, site.event))
            return labelled(coded, path, event=dict(zip(self.codes, values, strict=True)))
        named = site.assign(event=np.take(values, site.event))
        if self.form == "csv":
            named.to_csv(path, index=False)
            return path
        levels = {"event": [values[self.codes.index(k)] for k in (1, 2)]} if self.codes else {}
        return with_factors(named, path, **levels)


WORDS = [("no", "yes"), ("Nein", "Ja"), ("non", "oui"), ("No", "Sí"), ("FALSE", "TRUE")]
CODINGS = [
    Coding("csv", 0, 1),
    Coding("rds", False, True),
    *(Coding("csv", *words) for words in WORDS),
    Coding("sav", "No", "Yes", (2, 1)),
    Coding("sav", "Nee", "Ja", (1, 2)),
    Coding("dta", "Non", "Oui", (1, 0)),
    Coding("dta", "Control", "Case", (0, 1)),
    Coding("sav", "Survived", "Died", (0, 1)),
    Coding("rds", "Nein", "Ja", (2, 1)),
    Coding("rds", "Control", "Case", (1, 2)),
    Coding("rds", "Survived", "Died", (1, 2)),
    Coding("csv", 1, 2, is_clear=False),
    Coding("csv", 2, 1, is_clear=False),
    Coding("csv", "Survived", "Died", is_clear=False),
    Coding("csv", "alive, well", "dead", is_clear=False),
    Coding("sav", "Control", "Case", (2, 1), is_clear=False),
    Coding("dta", "Control", "Case", (1, 2), is_clear=False),
]


def cohort(rows=150):
    choose = np.random.default_rng(0)
    x = choose.normal(size=rows)
    event = choose.random(rows) < 1 / (1 + np.exp(0.3 - 1.2 * x))
    time = choose.exponential(np.exp(-0.5 * x))
    return pd.DataFrame({"x": x, "time": time, "event": event.astype(int)})


SITES = divided(cohort(), 3)


@pytest.fixture(scope="module")
def slopes():
    pooled = pd.concat(site.assign(site=k) for k, site in enumerate(SITES))
    fits = {model: pooled_glm(pooled, model, "event ~ x") for model in MODELS[:2]}
    fits["cox"] = pooled_cox(pooled, "x", strata="site")
    return {model: pytest.approx(fit.estimate["x"], abs=1e-3) for model, fit in fits.items()}


def options(model, privacy="basic"):
    terms = ["--formula", "event ~ x"]
    if model == "cox":
        terms = ["--formula", "x", "--time", "time", "--event", "event", "--strata", "party"]
    return ["--model", model, *terms, "--privacy", privacy]


def files_in(folder, *codings):
    pairs = zip(codings, SITES, "abc", strict=False)
    return [coding.save(site, folder / name) for coding, site, name in pairs]


def slope_in(result):
    return next(line["estimate"] for line in result["intervals"] if line["name"] == "x")


@pytest.mark.parametrize(
    ("coding", "model"),
    [
        (coding, model)
        for k, coding in enumerate(CODINGS)
        for model in (MODELS if SLOW else [MODELS[k % 3]])
    ],
    ids=str,
)
def test_each_coding_gives_the_estimate_or_a_cure_that_works(tmp_path, slopes, coding, model):
    run = ["simulate", *files_in(tmp_path, *[coding] * 3), *options(model)]
    if not coding.is_clear:
        cures = error_of(*run).rpartition("Name it with ")[2].partition(". ")[0].rstrip(".\n")
        run += next(shlex.split(cure) for cure in cures.split(" or ") if str(coding.event) in cure)
    result = result_of(*run)
    assert slope_in(result) == slopes[model]
    if (model, coding.event) != ("poisson", 1) or not coding.is_clear:  # or else it is a count
        assert result["event"] == {"column": "event", "value": str(coding.event)}


@pytest.mark.parametrize("seed", range(150 if SLOW else 15))
def test_sites_that_code_differently_give_the_estimate_or_are_asked(tmp_path, slopes, seed):
    choose, model = random.Random(seed), MODELS[seed % 3]
    clear = [coding for coding in CODINGS if coding.is_clear]
    codings = [*choose.sample(clear, 2), choose.choice(CODINGS)]
    run = ["simulate", *files_in(tmp_path, *codings), *options(model), "--json"]
    if (said := command(*run, code=(0, 2))).exit_code:
        assert "--positive" in said.stderr and "event" in said.stderr
    else:
        assert slope_in(json.loads(said.stdout)) == slopes[model]


@pytest.mark.parametrize("model", MODELS)
def test_words_decide_under_secure_computation_whatever_their_codes(tmp_path, slopes, model):
    codings = Coding("sav", "No", "Yes", (2, 1)), Coding("rds", "Nein", "Ja", (2, 1)), CODINGS[0]
    result = result_of("simulate", *files_in(tmp_path, *codings), *options(model, "mpc"))
    assert slope_in(result) == slopes[model]


@pytest.mark.parametrize("model", MODELS)
def test_sites_whose_factors_disagree_must_name_the_event(tmp_path, slopes, model):
    codings = [Coding("rds", "Control", "Case", places) for places in ((1, 2), (2, 1), (1, 2))]
    run = ["simulate", *files_in(tmp_path, *codings), *options(model)]
    assert 'it is "Case" at a and "Control" at b' in error_of(*run)
    assert slope_in(result_of(*run, "--positive", "Case")) == slopes[model]


def test_a_code_that_means_different_things_cannot_name_the_event(tmp_path, slopes):
    codings = [Coding("dta", "Alive", "Dead", codes) for codes in ((1, 2), (2, 1), (1, 2))]
    run = ["simulate", *files_in(tmp_path, *codings), *options("cox"), "--positive"]
    assert '"Dead" has the code 2 at a and 1 at b' in error_of(*run, "2")
    assert slope_in(result_of(*run, "Dead")) == slopes["cox"]


def test_a_site_that_lacks_the_named_event_is_stopped(tmp_path, slopes):
    codings = Coding("csv", "alive", "dead"), Coding("csv", "lebt", "tot"), CODINGS[0]
    run = ["simulate", *files_in(tmp_path, *codings), *options("cox"), "--positive"]
    assert "--levels event=lebt,tot,dead" in error_of(*run, "dead")
    assert slope_in(result_of(*run, "dead,tot,1")) == slopes["cox"]


def test_a_site_that_truly_has_no_event_declares_the_values(tmp_path):
    causes = [np.where(site.event, "cancer", "alive") for site in SITES]
    causes[2] = np.where(SITES[2].event, "other", "alive")
    sites = [site.assign(event=cause) for site, cause in zip(SITES, causes, strict=True)]
    run = ["simulate", *saved(tmp_path, *sites), *options("cox"), "--positive", "cancer"]
    cure = error_of(*run).rpartition("as in ")[2].rstrip(".\n")
    assert result_of(*run, *shlex.split(cure))["events"] == sum(s.event.sum() for s in SITES[:2])


def test_codes_are_fitted_as_numbers_only_on_request(tmp_path):
    files = files_in(tmp_path, *[Coding("dta", "No", "Yes", (2, 1))] * 3)
    run = ["simulate", *files, "--model", "linear", "--privacy", "basic", "--formula"]
    assert "write I(event) in --formula" in error_of(*run, "event ~ x")
    expected = pooled_glm(cohort(), "linear", "I(2 - event) ~ x").estimate["x"]
    assert slope_in(result_of(*run, "I(event) ~ x")) == pytest.approx(expected)


def test_counts_of_one_and_two_are_fitted_on_request(tmp_path):
    run = ["simulate", *files_in(tmp_path, *[Coding("csv", 1, 2)] * 3), *options("poisson")]
    assert "write I(event) in --formula" in error_of(*run)
    expected = pooled_glm(cohort(), "poisson", "I(1 + event) ~ x").estimate["x"]
    found = slope_in(result_of(*run, "--formula", "I(event) ~ x"))
    assert found == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("model", MODELS)
def test_a_model_scores_its_event_however_a_new_file_orders_it(tmp_path, model):
    files = files_in(tmp_path, *[Coding("rds", "Control", "Case", (1, 2))] * 3)
    command("simulate", *files, *options(model), "--out", fitted := tmp_path / "model.json")
    others = Coding("rds", "Control", "Case", (2, 1)), Coding("csv", "Control", "Case")
    for coding in others:
        found = result_of("score", fitted, coding.save(SITES[0], tmp_path / "new"))
        assert found == result_of("score", fitted, files[0])


@pytest.mark.parametrize("model", MODELS)
def test_check_asks_for_the_event_before_anything_is_sent(tmp_path, model):
    (file,) = files_in(tmp_path, Coding("csv", "Survived", "Died"))
    said = command("check", file, *options(model), code=2)
    assert "--positive Died or --positive Survived" in " ".join(said.output.split())


def test_a_plain_classifier_needs_no_event(tmp_path):
    run = ["--model", "svm", "--label", "event", "--privacy", "basic"]
    files = files_in(tmp_path, *[Coding("csv", "Survived", "Died")] * 3)
    assert result_of("simulate", *files, *run)["classes"] == ["Died", "Survived"]
    files = files_in(tmp_path, *[Coding("rds", "Survived", "Died", (1, 2))] * 3)
    assert result_of("simulate", *files, *run)["classes"] == ["Survived", "Died"]


@pytest.mark.parametrize(
    "values", [["nein", "ja"], pd.Categorical(["well", "ill"], ["well", "ill"])]
)
def test_an_estimator_keeps_the_event(slopes, values):
    frame = cohort()
    frame["event"] = (
        values.take(frame.event) if hasattr(values, "codes") else np.take(values, frame.event)
    )
    fitted = unpooled.LogisticRegression(formula="event ~ x", privacy="basic").fit(frame)
    assert (fitted.event_["value"], list(fitted.classes_)) == (values[1], sorted(values))
    assert fitted.coef_[0, 0] == slopes["logistic"]
    y, pooled = np.asarray(frame.event, object), LogisticRegression(C=np.inf, tol=1e-10)
    pooled.fit(frame[["x"]], y)
    for scorer in map(get_scorer, ("roc_auc", "neg_log_loss", "accuracy")):
        assert scorer(fitted, frame, y) == pytest.approx(scorer(pooled, frame[["x"]], y), abs=1e-4)
    assert fitted.score(frame, y) == pooled.score(frame[["x"]], y)


def test_a_categorical_y_keeps_its_order(slopes):
    frame = cohort()
    frame["event"] = pd.Categorical.from_codes(frame.event, ["well", "ill"])
    for X in (frame[["x"]], frame[["x"]].to_numpy()):
        fitted = unpooled.LogisticRegression(intervals=True).fit(X, frame.event)
        assert (fitted.event_["value"], fitted.coef_[0, 0]) == ("ill", slopes["logistic"])
    assert unpooled.CoxPH().fit(frame[["x"]], frame[["time", "event"]]).event_["value"] == "ill"


def test_a_drafted_study_must_name_its_event(tmp_path, slopes):
    files = files_in(tmp_path, *[Coding("csv", "Survived", "Died")] * 3)
    command("init", files[0], "--out", study := tmp_path / "study.toml")
    columns = study.read_text("utf-8").partition("[[analysis]]")[0].replace('"mpc"', '"basic"')
    columns = (
        columns.partition("[columns]")[0]
        + "[columns]\n"
        + next(line for line in columns.splitlines() if line.startswith("event"))
    )
    analysis = 'name = "m"\nmodel = "cox"\ntime = "time"\nevent = "event"\nformula = "x"\n'
    text = f'{columns}\n[[analysis]]\n{analysis}strata = ["party"]\n'
    study.write_text(text, "utf-8")
    assert 'positive = "Died" or positive = "Survived"' in error_of(
        "simulate", *files, "--study", study
    )
    study.write_text(text + 'positive = "Died"\n', "utf-8")
    result = result_of("simulate", *files, "--study", study)["analyses"]["m"]
    assert (slope_in(result), result["event"]["value"]) == (slopes["cox"], "Died")
    study.write_text(text.replace("version = 2", "version = 1"), "utf-8")
    result = result_of("simulate", *files, "--study", study)["analyses"]["m"]
    assert (result["events"], result["event"]["value"]) == ((cohort().event == 0).sum(), "Survived")


def test_a_version_1_study_keeps_the_last_class_by_alphabet(tmp_path, slopes):
    files = files_in(tmp_path, *[Coding("rds", "Control", "Case", (1, 2))] * 3)
    (study := tmp_path / "study.toml").write_text(
        'format = "unpooled-study"\nversion = 1\nprivacy = "basic"\n[[analysis]]\nname = "m"\n'
        'model = "logistic"\nformula = "event ~ x"\nintervals = true\n'
    )
    result = result_of("simulate", *files, "--study", study)["analyses"]["m"]
    assert (-slope_in(result), result["event"]["value"]) == (slopes["logistic"], "Control")


def test_proportions_get_a_cure_that_gives_the_binomial_fit(tmp_path):
    choose, groups = np.random.default_rng(1), cohort()[["x"]]
    groups["size"] = choose.integers(5, 30, len(groups))
    groups["events"] = choose.binomial(groups["size"], 1 / (1 + np.exp(-groups.x)))
    groups["event"] = groups.events / groups["size"]
    run = [*options("logistic"), "--weights", "size"]
    assert "write it as two rows" in error_of(
        "simulate", *saved(tmp_path, *divided(groups, 3)), *run
    )
    halves = (
        groups.assign(event=1, size=groups.events),
        groups.assign(event=0, size=groups["size"] - groups.events),
    )
    result = result_of(
        "simulate", *saved(tmp_path, *divided(pd.concat(halves).sort_index(), 3)), *run
    )
    expected = pooled_glm(groups, "logistic", "event ~ x", weights=groups["size"]).loc["x"]
    line = next(line for line in result["intervals"] if line["name"] == "x")
    assert [line["estimate"], line["standard_error"]] == pytest.approx(list(expected), rel=1e-4)


@pytest.mark.parametrize("privacy", ["basic", "mpc"])
def test_rows_of_weight_zero_are_a_reason_of_their_own(tmp_path, privacy):
    frame = cohort().assign(w=np.arange(150) % 3)
    run = ["simulate", *saved(tmp_path, *divided(frame, 3)), *options("linear", privacy)]
    run += ["--weights", "w"]
    counts = result_of(*run, "--where", "x > -1")["left_out"]
    assert counts["where"] == (frame.x <= -1).sum()
    assert counts["weight"] == ((frame.x > -1) & (frame.w == 0)).sum()
    shown = command(*run).stdout
    assert "A weight of 0" in shown and "Do not meet" not in shown


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize(
    ("usual", "odd", "cure"),
    [
        (Coding("csv", 0, 1), Coding("sav", "No", "Yes", (1, 0)), "Yes"),
        (
            Coding("dta", "Alive", "Dead", (0, 1)),
            Coding("sav", "Lebend", "Tot", (1, 0)),
            "Dead,Tot",
        ),
        (Coding("csv", 0, 1), Coding("sav", "No", "Yes", (1, 2)), "Yes"),
        (Coding("csv", 0, 1), Coding("csv", 1, 2), None),
    ],
)
def test_a_named_code_that_means_two_things_is_refused(tmp_path, slopes, model, usual, odd, cure):
    run = ["simulate", *files_in(tmp_path, usual, odd, usual), *options(model), "--positive"]
    assert "--positive 1" in error_of(*run, 1)
    if cure:
        assert slope_in(result_of(*run, cure)) == slopes[model]


@pytest.mark.parametrize("model", MODELS)
def test_a_named_code_that_means_yes_everywhere_is_taken(tmp_path, slopes, model):
    codings = Coding("csv", 0, 1), Coding("sav", "No", "Yes", (2, 1)), Coding("csv", "nein", "ja")
    run = ["simulate", *files_in(tmp_path, *codings), *options(model), "--positive", 1]
    assert slope_in(result_of(*run)) == slopes[model]


@pytest.mark.parametrize("model", MODELS)
def test_a_named_yes_is_every_partys_yes_beside_other_words(tmp_path, slopes, model):
    codings = Coding("csv", "nie", "tak"), Coding("csv", "nej", "ja"), Coding("csv", "no", "sí")
    run = ["simulate", *files_in(tmp_path, *codings), *options(model), "--positive", "tak,ja"]
    assert slope_in(result_of(*run)) == slopes[model]


def test_a_dictionarys_codes_of_1_and_2_do_not_take_a_0(tmp_path):
    files = files_in(tmp_path, Coding("csv", 1, 2), Coding("csv", 0, 1), Coding("csv", 1, 2))
    (study := tmp_path / "study.toml").write_text(
        'format = "unpooled-study"\nversion = 2\n[columns]\n'
        'event = { kind = "category", levels = ["No", "Yes"], codes = ["1", "2"] }\n'
        '[[analysis]]\nname = "main"\nmodel = "logistic"\nformula = "event ~ x"\n'
    )
    command("check", files[0], "--study", study)
    assert 'Their codes are "1" and "2"' in error_of("check", files[1], "--study", study)


def test_a_file_with_another_event_is_not_scored(tmp_path):
    files = files_in(tmp_path, *[Coding("dta", "Alive", "Dead", (0, 1))] * 3)
    command("simulate", *files, *options("cox"), "--out", model := tmp_path / "model.json")
    other = Coding("sav", "Tot", "Lebend", (0, 1)).save(SITES[0], tmp_path / "other")
    assert 'the event "Lebend", and the model\'s is "Dead"' in error_of("score", model, other)


@pytest.mark.parametrize(("rows", "unknown"), [(15, False), (50, True)])
def test_codes_of_1_and_2_are_no_counts_at_small_sites_or_beside_a_9(tmp_path, rows, unknown):
    sites = [site[:rows].assign(event=2 - site.event) for site in SITES]
    for site in sites * unknown:
        site.loc[site.index[0], "event"] = 9
    assert "--positive" in error_of("simulate", *saved(tmp_path, *sites), *options("poisson"))
