"""Derived columns give what the same columns give when pandas works them out beforehand."""

import random

import numpy as np
import pandas as pd
import pyreadstat
import pytest
import statsmodels.formula.api as smf

import unpooled
from consortium import Consortium
from regression_oracles import pooled_cox
from support import SAMPLES, command, divided, error_of, result_of, saved
from unpooled.arrays import storage
from unpooled.models.analyses import load_study_file
from unpooled.models.model_file import load_model
from unpooled.models.plan_file import load_plan
from unpooled.schema.conformance import as_declared
from unpooled.schema.definitions import Definitions
from unpooled.tables.read import read_table

STUDY = SAMPLES / "study/v2-derived.toml"
DECLARED = STUDY.read_text("utf-8").split("[[analysis]]")[0]
BANDS = ["under 40", "40 to under 65", "65 and over"]
BASIC = ["--privacy", "basic"]


def trial(rows=360):
    """The table as the sites hold it."""
    random = np.random.default_rng(0)
    entered = pd.Timestamp("2016-01-01") + pd.to_timedelta(random.integers(0, 900, rows), "D")
    frame = pd.DataFrame(
        {
            "Age": random.integers(18, 95, rows),
            "weight": random.normal(80, 14, rows).round(1),
            "height": random.normal(170, 9, rows).round(),
            "entered": entered,
            "left": entered + pd.to_timedelta(random.permutation(rows) + 30, "D"),
            "stage": random.integers(1, 5, rows),
            "arm": random.choice(["placebo", "interferon"], rows),
            "infections": random.poisson(0.9, rows),
        }
    )
    return frame.assign(weight=frame.weight.mask(frame.index % 18 == 7, 999))


def by_hand(frame):
    """The same rows with each derived column, as a statistician would program them."""
    frame = frame.rename(columns={"Age": "age"})
    bmi = frame.weight.replace(999, np.nan) / (frame.height / 100) ** 2
    obese = (bmi >= 30).where(bmi.notna()).astype(float)
    return frame.assign(
        bmi=bmi,
        days=(frame.left - frame.entered).dt.days,
        old=frame.age >= 65,
        band=pd.cut(frame.age, [0, 40, 65, 200], right=False, labels=BANDS),
        stage2=np.where(frame.stage > 2, "late", "early"),
        infected=1 * (frame.infections > 0),
        risk=(frame.age >= 65) + obese + 2 * (frame.stage == 4),
        arm=pd.Categorical(frame.arm, ["placebo", "interferon"]),
    )


def study(folder, analysis, more=""):
    (path := folder / "study.toml").write_text(
        f'{DECLARED}{more}\n[[analysis]]\nname = "only"\n{analysis}', "utf-8"
    )
    return path


def assert_near(result, estimates, errors):
    found = pd.DataFrame(result["intervals"]).set_index("name")
    found = found.loc[[name for name in found.index if "intercept" not in name.lower()]]
    np.testing.assert_array_less(np.abs(found.estimate - np.array(estimates)), 0.01 * errors.values)
    np.testing.assert_allclose(found.standard_error, errors, rtol=0.01)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("derived")
    files = saved(folder, *divided(trial(), 3))
    return folder, result_of("simulate", *files, "--study", STUDY, "--out", folder)["analyses"]


def test_as_label_and_terms(run):
    fit = smf.logit("infected ~ arm + band + stage2 + bmi", by_hand(trial())).fit(disp=False)
    order = [1, 5, 2, 3, 4]
    assert_near(run[1]["odds"], fit.params.iloc[order], fit.bse.iloc[order])
    bands = [own for own in run[1]["odds"]["intervals"] if own["name"].startswith("band")]
    assert [(own["name"], own["reference"]) for own in bands] == [
        (f"band={level}", BANDS[0]) for level in BANDS[1:]
    ]


def test_as_time_event_and_strata(run):
    frame = by_hand(trial()).dropna(subset="risk")
    frame = frame.assign(time=frame.days, event=frame.infected, arm=1 * (frame.arm != "placebo"))
    expected = pooled_cox(frame, "arm + risk", strata=["stage2"])
    assert_near(run[1]["survival"], expected.estimate, expected.error)


def test_in_an_offset_and_a_filter_beside_a_comparison(run):
    late = by_hand(trial()).query("stage2 == 'late'")
    model = smf.poisson("infections ~ arm + I(age >= 50)", late, offset=np.log(late.days))
    fit = model.fit(disp=False, cov_type="HC0")
    assert_near(run[1]["rates"], fit.params[1:], fit.bse[1:])


def test_in_a_baseline_table(run):
    frame, checked = by_hand(trial()), 0
    for line in run[1]["baseline"]["table"]:
        rows = frame if line["group"] is None else frame[frame.infected == (line["group"] == "yes")]
        if line["level"] is None:
            assert abs(line["mean"] - rows[line["column"]].mean()) <= line["mean_grid"]
        elif line["n"] is not None:
            assert line["n"] == (rows[line["column"]] == line["level"]).sum()
        checked += line["n"] is not None
    assert checked >= 17


def test_a_saved_model_predicts_from_the_raw_table(run, tmp_path):
    model, frame = run[0] / "odds.json", trial()[:7]
    expected = smf.logit("infected ~ arm + bmi + band + stage2", by_hand(trial())).fit(disp=False)
    ready = by_hand(frame)[["arm", "bmi", "band", "stage2"]]
    for path in saved(tmp_path, frame.drop(columns="infections"), ready):
        found = result_of("predict", model, path)["probability"]
        np.testing.assert_allclose(found, expected.predict(ready), atol=2e-3)
    chances = unpooled.load(model).predict_proba(frame)[:, 1]
    np.testing.assert_allclose(chances, found)
    assert result_of("score", model, run[0] / "a.csv")["rows"] == 120
    (lacking,) = saved(tmp_path, frame.drop(columns="height"))
    assert 'lacks "height", from which "bmi" is derived' in error_of("predict", model, lacking)


@pytest.mark.parametrize("form", ["sql", "onnx"])
def test_export_says_that_it_cannot_derive(run, form):
    said = error_of("export", run[0] / "odds.json", "--format", form, "--out", run[0] / "out")
    assert 'works out "bmi", "band" and "stage2" from other columns' in said


def test_a_result_holds_the_title_labels_and_units(run):
    told = load_model(run[0] / "odds.json").study
    assert told.title == "Interferon and serious infection"
    assert (told.dictionary["bmi"].label, told.dictionary["age"].unit) == (
        "Body mass index",
        "years",
    )
    assert "entered" not in told.dictionary


def test_the_plan_and_the_consent_hold_each_definition_and_one_trip_is_enough(tmp_path):
    sites = Consortium(tmp_path, saved(tmp_path, *divided(trial(), 4)), "--study", STUDY)
    assert load_plan(sites.plan).study_file.dictionary == load_study_file(STUDY, {}).dictionary
    said = " ".join(sites.step("d", "--terms", code=0).stdout.split())
    assert "Interferon and serious infection" in said
    assert "Trips One." in said
    definitions = DECLARED.split("[derived]")[1].strip().splitlines()
    assert [line for line in definitions if line not in said] == []


def test_as_weights_and_clusters(tmp_path):
    options = 'model = "linear"\nformula = "bmi ~ old"\nweights = "w"\ncluster = "month"'
    more = f'w = "days / 100"\nmonth = "cut(days, {list(range(60, 390, 30))})"'
    path, frame = study(tmp_path, options, more), by_hand(trial()).dropna()
    found = result_of("simulate", *saved(tmp_path, trial()), "--study", path)["analyses"]["only"]
    fit = smf.wls("bmi ~ old", frame, weights=frame.days / 100).fit(
        cov_type="cluster", cov_kwds={"groups": frame.days // 30, "use_correction": False}
    )
    assert found["clusters"] == 12
    assert found["intervals"][-2]["estimate"] == pytest.approx(fit.params.iloc[1])


def test_weights_that_vanish_are_refused(tmp_path):
    path = study(
        tmp_path, 'model = "linear"\nformula = "bmi ~ old"\nweights = "w"', 'w = "1e-300 * age"'
    )
    assert "too small to compute" in error_of("check", *saved(tmp_path, trial(9)), "--study", path)


def test_with_no_features_named_the_outcomes_sources_are_left_out(tmp_path):
    told = load_study_file(study(tmp_path, 'model = "svm"\nlabel = "obese"'), {}).analyses["only"]
    assert set(told.drop) == {"weight", "height", "bmi", "risk"}


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ("I(age >= 65) * bmi", "old * bmi"),
        ("cut(age, [40, 65]) + I((age > 50) * (age - 50))", "band + I((age > 50) * (age - 50))"),
        ("recode(stage, low=[1, 2], `all others`=...):bmi", "stage2:bmi"),
        ("I(arm == 'placebo' and not stage in [1, 2])", "I((arm == 'placebo') & (stage > 2))"),
    ],
)
def test_a_formula_compares_cuts_and_recodes(tmp_path, ours, theirs):
    frame, model = by_hand(trial()).dropna(), tmp_path / "model.json"
    files = saved(tmp_path, *divided(frame[["age", "bmi", "stage", "arm", "days"]], 2))
    command(
        "simulate", *files, "--model=linear", f"--formula=days ~ {ours}", *BASIC, "--out", model
    )
    expected = smf.ols(f"days ~ {theirs}", frame).fit().fittedvalues[: len(frame) // 2]
    np.testing.assert_allclose(result_of("predict", model, files[0])["prediction"], expected, 1e-6)


def test_a_comparison_as_the_outcome_under_mpc(tmp_path):
    frame = by_hand(trial())
    formula = "I(infections > 0) ~ cut(age, [40, 65])"
    files = saved(tmp_path, *divided(frame, 3))
    found = result_of("simulate", *files, "--model", "logistic", "--formula", formula)
    fit = smf.logit("infected ~ band", frame).fit(disp=False)
    assert_near(found, fit.params[1:], fit.bse[1:])


def test_a_misspelt_level_in_a_formula_is_not_taken_for_one_that_nobody_has(tmp_path):
    files = saved(tmp_path, *divided(trial(), 2))
    options = ["--model", "linear", "--formula", "height ~ I(arm == 'plazebo')", *BASIC]
    assert 'names the level "plazebo" of "arm"' in error_of("simulate", *files, *options)


def test_labelled_files_decimal_commas_and_a_site_that_maps_a_derived_column(tmp_path):
    first, second, third = divided(trial(), 3)
    labels = {"stage": {4: "I", 3: "II", 2: "III", 1: "IV"}}
    pyreadstat.write_sav(
        first.assign(stage=5 - first.stage), tmp_path / "a.sav", variable_value_labels=labels
    )
    second.to_csv(tmp_path / "b.csv", sep=";", decimal=",", date_format="%d.%m.%Y", index=False)
    third.assign(Wochen=by_hand(third).days / 7, left=None).to_excel(
        tmp_path / "c.xlsx", index=False
    )
    (site := tmp_path / "c.toml").write_text(
        'format = "unpooled-mapping"\nversion = 1\n[columns]\ndays = { from = "Wochen", times = 7 }'
    )
    path = study(tmp_path, 'model = "linear"\nformula = "days ~ stage2 + risk"')
    files = [tmp_path / name for name in ("a.sav", "b.csv", "c.xlsx")]
    found = result_of("simulate", *files, "--study", path, *BASIC, f"--mapping=c={site}")
    fit = smf.ols("days ~ stage2 + risk", by_hand(trial())).fit()
    assert_near(found["analyses"]["only"], fit.params[1:], fit.bse[1:])


def test_under_dp_arithmetic_and_bands_are_served_and_comparisons_are_not(tmp_path):
    budget = ["--privacy", "dp", "--dp-epsilon", 50]
    analysis = 'model = "elastic-net"\nlabel = "weight"\nfeatures = ["bmi", "band", "stage2"]'
    files = saved(tmp_path, *divided(trial(3000).assign(left=None), 2))
    command("simulate", *files, "--study", study(tmp_path, analysis), *budget, "--out", tmp_path)
    assert unpooled.load(tmp_path / "only.json").coef_[0] > 1
    said = error_of(
        "simulate", *files, "--study", study(tmp_path, analysis[:-1] + ',"old"]'), *budget
    )
    assert 'does not take the comparison in "old"' in said


def test_under_a_memory_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(storage, "CHUNK_CELLS", 500)
    path = study(tmp_path, 'model = "linear"\nformula = "days ~ band + stage2 + risk"')
    options = ["--study", path, *BASIC, "--memory", "1GB"]
    found = result_of("simulate", *saved(tmp_path, *divided(trial(), 2)), *options)
    fit = smf.ols("days ~ band + stage2 + risk", by_hand(trial())).fit()
    assert_near(found["analyses"]["only"], fit.params[1:], fit.bse[1:])


def test_random_definitions_agree_with_pandas_and_keep_within_their_ranges(tmp_path):
    choose, frame = random.Random(0), by_hand(trial(60))
    leaves = {name: frame[name].astype("Float64") for name in ("age", "bmi", "days", "risk")}

    def number(depth):
        if not depth:
            return choose.choice(list(leaves.items()))
        (left, x), (right, y) = number(depth - 1), number(choose.randrange(depth))
        text, flag = condition(depth - 1)
        return choose.choice(
            [
                (f"({left} - {right})", x - y),
                (f"({left} * {right} / 7)", x * y / 7),
                (f"({left} - 40)^2", (x - 40) ** 2),
                (f"({left} + 3 * ({text}))", x + 3 * flag.astype("Float64")),
            ]
        )

    def condition(depth):
        text, x = number(depth)
        if not depth:
            return f"{text} > {x.median() + 0.01}", x > x.median() + 0.01
        (left, p), (right, q) = condition(depth - 1), condition(choose.randrange(depth))
        return choose.choice(
            [(f"({left} or {right})", p | q), (f"not ({left} and {right})", ~(p & q))]
        )

    cases = [choose.choice([number, condition])(choose.randint(0, 3)) for _ in range(120)]
    more = "\n".join(f'x{k} = "{text}"' for k, (text, _) in enumerate(cases))
    path = study(tmp_path, 'model = "describe"\nfeatures = ["age"]', more)
    dictionary = load_study_file(path, {}).dictionary
    table = as_declared(read_table(*saved(tmp_path, trial(60))), dictionary)
    ranges = Definitions(dictionary).ranges()
    for k, (text, expected) in enumerate(cases):
        found = table.find(f"x{k}").numbers()
        np.testing.assert_allclose(found, expected.to_numpy(float, na_value=np.nan), err_msg=text)
        low, high = ranges.get(f"x{k}", (0, 1))
        assert low <= np.nanmin(found) <= np.nanmax(found) <= high, text


@pytest.mark.parametrize(
    ("lines", "said"),
    [
        (
            'a = "b + 1"\nb = "c * age"\nc = "A > 3"',
            '"a" stands on "b", which stands on "c", which',
        ),
        ('a = "a / 10"', "Give it a name that no column of the table has"),
        ('a = "age +"', "cannot be read"),
        ('a = "3"', "names no column"),
        ("a = 3", "Give its definition in quotes"),
        ('a = "age > 3 & old"', 'Write "and", "or" and "not"'),
        ('a = "ifelse(old, 1, 2)"', "a comparison counts as 1 or 0"),
        ('a = "cut(age, [65, 40])"', "breaks that rise"),
        ('a = "cut(age, c(40, 65))"', "Write it like cut(age, [40, 65])"),
        ("a = \"cut(age, [40], labels=['x'])\"", "gives 2 bands"),
        ("a = \"cut(age, [40], labels=['x', 'X'])\"", "mean the same"),
        ('a = "2 * cut(age, [40])"', "must stand by itself"),
        ("a = \"recode(stage, x='I', y='II')\"", 'No new level takes "III" and "IV"'),
        ("a = \"recode(stage, x=['I', 'V'], y=...)\"", '"V" is not a level of "stage"'),
        ("a = \"recode(stage, x='I', y='i', z=...)\"", "is listed twice"),
        ('a = "recode(stage, x=[I], y=...)"', "Put text in quotes"),
        ("a = \"arm == 'plazebo'\"", '"plazebo" is not a level of "arm"'),
        ('a = "stage * 2"', "as in (stage == 'IV')"),
        ('a = "old and age"', '"age" holds numbers'),
        ("a = \"party == 'a'\"", "cannot stand on the name of the party"),
        ('Party = "old"', "stands for each party's own"),
        ('arm = "age > 3"', 'Its definition gives the levels "no" and "yes"'),
        ('a = "bmj / 2"', 'lacks "bmj", from which "a" is derived'),
    ],
    ids=lambda text: text[:30],
)
def test_a_faulty_definition_is_told_its_fault(tmp_path, lines, said):
    path = study(tmp_path, 'model = "describe"', lines)
    assert said in error_of("check", *saved(tmp_path, trial(3)), "--study", path)


def test_a_study_file_of_version_1_has_no_derived_columns(tmp_path):
    (path := tmp_path / "v1.toml").write_bytes(STUDY.read_bytes().replace(b"n = 2", b"n = 1"))
    assert "needs version = 2" in error_of("check", *saved(tmp_path, trial(3)), "--study", path)


def test_a_faulty_cell_is_named_once_in_the_files_own_terms(tmp_path):
    def refusals(**cells):
        frame = trial(9).astype(str)
        frame.loc[2, list(cells)] = list(cells.values())
        path = study(tmp_path, 'model = "cox"\nformula = "r"\ntime = "days"\nevent = "old"', more)
        said = command("check", *saved(tmp_path, frame), "--study", path, code=2).stdout
        return [line for line in said.splitlines() if line.startswith("Refused")]

    more = 'r = "bmi / days"'
    (said,) = refusals(height="1.70")
    assert 'column "height", in 1 row' in said
    (said,) = refusals(left="2015-06-01")
    assert 'line 4, column "days" (derived from "left" and "entered"): a time cannot be' in said
    (said,) = refusals(left="2020-06-01", entered="2020-06-01")
    assert 'line 4: "r" has no finite value, where "weight" is' in said
