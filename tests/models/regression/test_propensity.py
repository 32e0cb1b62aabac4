"""Weights by the inverse probability of treatment, against statsmodels and lifelines."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import support
import unpooled
from regression_oracles import assert_matches, fitted, pooled_cox, pooled_glm, sites_of, table_of
from support import command, divided, error_of, result_of, saved
from survival_tables import OUTCOME, curves, figures, periods, trial
from unpooled.errors import InputError
from unpooled.models.registry import make_study
from unpooled.runs.simulation import Simulation

PROPENSITY = "drug ~ age + arm"


def cohort(frame=None, seed=0):
    """The older are likelier to get the drug."""
    random, frame = np.random.default_rng(seed + 100), trial(450, seed) if frame is None else frame
    score = (frame.age - 60) / 12 + 0.5 * (frame.arm == "b") + random.logistic(size=len(frame))
    return frame.assign(
        drug=np.where(score > 0.3, "yes", "no"),
        level=frame.age / 9 + random.normal(size=len(frame)),
        visits=random.poisson(random.gamma(2, frame.age / 40)),
    )


def weighted(frame, formula=PROPENSITY, estimand="ate"):
    treatment, right = formula.split(" ~ ")
    treated = frame[treatment] == "yes"
    p = smf.logit(f"treated ~ {right}", frame.assign(treated=1 * treated)).fit(disp=0).predict()
    weights = {"ate": (1 / p, 1 / (1 - p)), "att": (1, p / (1 - p)), "overlap": (1 - p, p)}
    return frame.assign(w=np.where(treated, *weights[estimand]), treated=treated)


def assert_balance(run, frame):
    step = 2 / frame.treated.sum() + 2 / (~frame.treated).sum()
    for own in run.model.evidence.weighting.balance:
        x = frame[own.column] if own.level is None else frame[own.column] == own.level
        groups = [(x[rows], frame.w[rows]) for rows in (~frame.treated, frame.treated)]
        spread = np.sqrt(np.mean([values.var(ddof=0) for values, _ in groups]))
        means = np.array([(v.mean(), np.average(v, weights=w)) for v, w in groups])
        expected = pytest.approx((means[1] - means[0]) / spread, abs=step)
        assert [own.smd_before, own.smd_after] == expected


@pytest.mark.parametrize("estimand", ["ate", "att", "overlap"])
def test_each_estimand_on_nmes(data_dir, estimand):
    formula = "insurance ~ age + health + chronic + gender + school + afam"
    frame = weighted(pd.read_csv(data_dir / "nmes/nmes.csv"), formula, estimand)
    sites = sites_of(frame.drop(columns=["w", "treated"]), "region")
    options = {"model": "poisson", "formula": "visits ~ insurance"}
    run = fitted(sites, "mpc", estimand != "ate", propensity=formula, estimand=estimand, **options)
    assert_matches(run, pooled_glm(frame, **options, weights=frame.w, robust=True))
    assert_balance(run, frame)
    assert len(run.model.evidence.weighting.balance) == 10 and not run.model.caveats()


@pytest.mark.parametrize(
    ("model", "formula"),
    [("linear", "level ~ drug + age"), ("logistic", "event ~ drug"), ("poisson", "visits ~ drug")],
)
def test_regressions_at_uneven_sites(model, formula):
    frame = cohort()
    run = fitted(
        [frame[:3], frame[3:380], frame[380:]],
        "mpc",
        model=model,
        formula=formula,
        propensity=PROPENSITY,
    )
    frame = weighted(frame)
    assert_matches(run, pooled_glm(frame, model, formula, weights=frame.w, robust=True))
    plain = fitted(divided(frame, 3), "mpc", model=model, formula=formula, weights="w")
    assert run.model.training.objective == pytest.approx(plain.model.training.objective, rel=0.003)


@pytest.mark.parametrize(
    "options",
    [
        {"model": "negative-binomial", "formula": "visits ~ drug"},
        {"model": "logistic", "formula": "event ~ drug", "cluster": "ward", "subgroups": ["arm"]},
        {"model": "cox", "formula": "drug + dose", "entry": "entry", "times": [200], **OUTCOME},
    ],
    ids=lambda options: options["model"],
)
def test_secret_weights_act_as_given_ones(options):
    frame = weighted(cohort(periods(300)), estimand="att").assign(ward=lambda f: f.index % 17)
    found, expected = (
        fitted(divided(frame, 3), "mpc", **options, **more).model.evidence
        for more in ({"propensity": PROPENSITY, "estimand": "att"}, {"weights": "w"})
    )
    numbers = [
        [own.estimate for own in evidence.intervals]
        + [own.standard_error for own in evidence.intervals]
        + [own["estimate"] for own in evidence.plain()["subgroups"]]
        + [own["low"] for own in evidence.plain().get("curves", [])]
        for evidence in (found, expected)
    ]
    assert numbers[0] == pytest.approx(numbers[1], abs=0.003)


def test_cox_equals_lifelines():
    frame = cohort(trial(450, unit=0.001))
    run = fitted(
        divided(frame, 2),
        "mpc",
        False,
        model="cox",
        formula="drug",
        propensity=PROPENSITY,
        **OUTCOME,
    )
    assert_matches(run, pooled_cox(weighted(frame), "drug", weights_col="w", robust=True))


@pytest.mark.parametrize("entry", [None, "entry"])
def test_curves_are_the_weighted_products(entry):
    frame = cohort(periods(400) if entry else None)
    run = curves(divided(frame, 3), propensity=PROPENSITY, entry=entry, estimand="overlap")
    frame = weighted(frame, estimand="overlap")
    points = figures(run)["curves"]
    assert len(points) > 8
    for point in points:
        rows, survival = frame[frame.drug == point["group"]], 1.0
        for time in np.unique(rows.time[rows.time <= point["time"]]):
            risk = rows[(rows.get("entry", -1) < time) & (rows.time >= time)]
            survival *= 1 - np.average(risk.event * (risk.time == time), weights=risk.w)
        assert point["survival"] == pytest.approx(survival, abs=0.001)
    given = curves(divided(frame, 3), by="drug", entry=entry, weights="w").model.evidence.tests[0]
    assert run.model.evidence.tests[0].statistic == pytest.approx(given.statistic, rel=0.005)
    assert_balance(run, frame)


def test_the_weighted_table():
    frame = cohort().assign(level=lambda f: (1e6 + f.level / 100).mask(f.index % 7 == 0))
    frame.loc[200, "visits"] = 5000
    features = ["age", "level", "arm", "visits"]
    run = fitted(
        divided(frame, 3), "mpc", False, model="describe", features=features, propensity=PROPENSITY
    )
    frame = weighted(frame)
    for line in run.model.predictor.table:
        rows = frame if line.group is None else frame[frame.drug == line.group]
        rows, values = rows.dropna(subset=line.column), rows[line.column].dropna()
        if line.level is not None:
            share = np.average(values == line.level, weights=rows.w)
            assert line.n == pytest.approx(share * len(rows), abs=2.5)
        elif line.column == "visits" and 200 in rows.index:
            assert line.mean is None
        else:
            mean = np.average(values, weights=rows.w)
            spread = np.sqrt(np.average((values - mean) ** 2, weights=rows.w))
            assert [line.mean, line.sd] == pytest.approx([mean, spread], abs=0.6 * line.mean_grid)
            assert line.median is None and line.mean_grid < 0.1 * frame[line.column].std()


def test_nothing_of_the_propensity_model_is_opened_but_bits_and_the_balance():
    options = {"model": "logistic", "formula": "event ~ drug"}
    frame = weighted(cohort())
    plain = fitted(divided(frame, 3), "mpc", weights="w", **options)
    run = fitted(divided(frame, 3), "mpc", propensity=PROPENSITY, **options)

    def figures_of(run):
        return [
            (name, v.size) for name, v in run.shown if not (name.steers or name == "unit checks")
        ]

    left_out = {"rows left out", "balance"}
    opened = [[own for own in figures_of(r) if own[0] not in left_out] for r in (run, plain)]
    assert opened[0] == opened[1] and dict(figures_of(run))["balance"] == 2 * 2 * 4
    assert all(np.isin(v, (0, 1)).all() and v.size < 60 for name, v in run.shown if name.steers)


def test_a_thin_level_does_not_take_its_row_out_of_the_result():
    frame = cohort()
    first = frame.index[frame.arm == "a"][30]
    marked = frame.assign(arm=frame.arm.mask(frame.index == first, "d"))
    options = {"model": "linear", "formula": "level ~ drug"}
    run = fitted(
        divided(marked, 3), "mpc", propensity=PROPENSITY, levels={"arm": list("abcd")}, **options
    )
    assert_matches(run, pooled_glm(frame, **options, weights=weighted(frame).w, robust=True))
    assert '"arm=d"' in run.model.caveats()[0]
    balance = run.model.evidence.weighting.balance
    assert [own.level for own in balance if own.smd_before is None] == ["d"]


def test_a_term_that_one_row_dominates_only_by_its_weight_is_hidden():
    frame = cohort(trial(900))
    frame.loc[0, ["age", "drug"]] = 105, "no"
    light = weighted(frame).w.sort_values().index[:15]
    frame["flag"] = 1 * frame.index.isin([0, *light])
    options = {"model": "linear", "formula": "level ~ drug + flag"}
    assert not fitted(divided(frame, 3), "mpc", **options).model.suppressed()
    run = fitted(divided(frame, 3), "mpc", propensity=PROPENSITY, **options)
    assert run.model.suppressed() == ["flag"]


FAULTS = {
    "do not overlap": lambda f: f.assign(drug=np.where(f.age > 60, "yes", "no")),
    'do not overlap: "arm=c"': lambda f: f.assign(drug=f.drug.mask(f.arm == "c", "yes")),
    "hardly overlap": lambda f: f.assign(drug=np.where(f.age + f.index % 3 > 61.5, "yes", "no")),
    "worth under 5 rows": lambda f: f.assign(
        age=f.age.mask(f.index == 0, 130), drug=f.drug.mask(f.index == 0, "no")
    ),
    "a weight of its own": lambda f: f.assign(age=f.age.mask(f.index == 0, 9999)),
    "compares two groups": lambda f: f.assign(drug=f.index % 3),
    'neither of "no" and "yes"': lambda f: f.assign(drug=f.drug.mask(f.index == 9, "twice")),
}


@pytest.mark.parametrize("said", FAULTS)
def test_groups_that_cannot_be_weighted_are_explained(said):
    sites = divided(FAULTS[said](cohort()), 3)
    with pytest.raises(InputError, match=said):
        fitted(sites, "mpc", model="linear", formula="level ~ drug", propensity=PROPENSITY)


@support.slow
def test_two_parties_alone():
    frame = cohort(trial(80))
    options = {"model": "linear", "formula": "level ~ drug"}
    study = make_study(options | {"propensity": "drug ~ age"})
    model = (
        Simulation(support.tables(divided(frame, 2)), study, plays_helper=False).run()["a"].model
    )
    fit = smf.wls("level ~ drug", frame, weights=weighted(frame, "drug ~ age").w).fit(
        cov_type="HC0"
    )
    expected = table_of(fit.params, fit.bse).loc["drug=yes"]
    assert model.evidence.intervals[0].estimate == pytest.approx(
        expected.estimate, abs=0.01 * expected.error
    )


def test_the_command_and_the_estimator(tmp_path):
    frame, out = cohort(), tmp_path / "model.json"
    study = ["--model", "linear", "--formula", "level ~ drug", "--propensity", PROPENSITY]
    result = result_of("simulate", *saved(tmp_path, *divided(frame, 3)), *study, "--out", out)
    assert list(result["balance"][0]) == ["column", "level", "smd_before", "smd_after"]
    assert result["errors"] == "robust" and "drug = yes" in command("show", out).stdout
    fit = unpooled.LinearRegression(formula="level ~ drug", propensity=PROPENSITY).fit
    assert fit(frame, parties=np.arange(450) // 150).balance_ == unpooled.load(out).balance_
    assert "Leave it out" in error_of("compare", *tmp_path.glob("?.csv"), *study, "--seeds", 1)
    with pytest.raises(InputError, match="two parties"):
        fit(frame)


@pytest.mark.parametrize(
    ("options", "said"),
    [
        (["--propensity", "age + arm"], "treatment on its left"),
        (["--propensity", "drug ~ age +"], "--propensity"),
        (["--propensity", "drug ~ town"], '"town"'),
        (["--propensity", "drug ~ level"], "is the outcome"),
        (["--propensity", "drug ~ I(age > 60)"], "[derived]"),
        (["--propensity", "drug ~ patient_id"], "identifier"),
        (["--propensity", "event ~ age"], "Make it a term"),
        (["--propensity", PROPENSITY, "--weights", "age"], "none of --weights"),
        (["--propensity", PROPENSITY, "--errors", "model"], "robust errors"),
        (["--propensity", PROPENSITY, "--privacy", "basic"], "--privacy mpc"),
        (["--estimand", "att"], "goes with --propensity"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_options_are_explained(tmp_path, options, said):
    files = saved(tmp_path, *divided(cohort().assign(patient_id=range(450)), 3))
    study = ["--model", "linear", "--formula", "level ~ drug"]
    assert said in " ".join(error_of("simulate", *files, *study, *options).split())
