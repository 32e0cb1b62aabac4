"""Regressions on split columns, against statsmodels on the joined table."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import support
from mpc.test_split_columns import split_columns
from regression_oracles import assert_matches, estimates_of, fitted, pooled_glm, table_of
from support import clinic, sample
from unpooled.errors import InputError


def people(rows=500, seed=0):
    random, frame = np.random.default_rng(seed), clinic(rows, seed)
    rate = np.exp(frame.age / 60 + 0.4 * (frame.ward == "east")) * random.gamma(2, 0.5, rows)
    years = random.uniform(0.5, 2, rows)
    return frame.assign(
        y=(frame.y == "ill").astype(int),
        sex=random.choice(["f", "m"], rows),
        income=random.lognormal(20, 1, rows),
        years=years,
        visits=random.poisson(rate * years),
    )


def joint(tables, clear=True, **options):
    return fitted(tables, "mpc", clear, vertical=True, id="id", **options)


LAYOUTS = {
    "two": [["age", "income"], ["bmi", "ward", "sex", "pulse", "y", "visits", "years"]],
    "label alone and last": [
        ["age", "income"],
        ["bmi"],
        ["ward", "sex"],
        ["pulse", "y", "visits", "years"],
    ],
}


@pytest.mark.parametrize("reveal", [False, True])
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    ("model", "formula", "offset"),
    [
        ("logistic", "y ~ ward * sex + age + bmi + log(income)", None),
        ("linear", "log(pulse) ~ bmi + age * income + ward", None),
        ("poisson", "visits ~ age + ward + I(bmi ** 2)", "log(years)"),
    ],
)
def test_the_estimates_are_those_of_the_joined_table(model, formula, offset, layout, reveal):
    tables, joined = split_columns(people(), *LAYOUTS[layout])
    options = {"model": model, "formula": formula, "offset": offset, "reveal_matches": reveal}
    run = joint(tables, clear=model != "logistic", **options)
    joined = joined.assign(income=joined.income / 1e9) if model == "linear" else joined
    offsets = offset and np.log(joined.years)
    expected = pooled_glm(
        joined, model, formula.replace("log(", "np.log("), offset=offsets, robust=bool(offset)
    ).rename(lambda name: name.replace("np.", ""))
    if model == "linear":  # statsmodels needs the column in smaller units
        expected.loc[["income", "age:income"]] /= 1e9
    assert_matches(run, expected)
    assert run.model.training.rows == len(joined)


def test_overdispersed_counts():
    (tables, joined), formula = split_columns(people(), *LAYOUTS["two"]), "visits ~ age + ward"
    pooled = smf.negativebinomial(formula, joined).fit(method="newton", disp=False)
    run = joint(tables, model="negative-binomial", formula=formula)
    assert_matches(run, table_of(pooled.params, pooled.bse).drop("alpha"))


@pytest.mark.parametrize("seed", sample(range(12), 0, 1, 2))
def test_rows_that_do_not_match_change_nothing(seed):
    """They are most of each table, and differ in size, level, spread and gaps."""
    random, frame = np.random.default_rng(seed), people(900, seed)
    frame["age"] = frame.age * 10 ** random.uniform(-7, 9) + 10 ** random.uniform(-3, 3) * (
        seed % 2
    )
    frame.loc[random.random(900) < 0.1, "bmi"] = np.nan
    frame.loc[300:, ["age", "bmi"]] *= 10 ** random.uniform(-3, 3, 2)
    frame.loc[300:, "y"], frame.loc[300::3, "ward"] = 0, "attic"
    tables, joined = split_columns(frame, ["age", "y"], ["bmi", "ward"], shared=1 / 3)
    formula, centre, unit = "y ~ age + bmi + ward", joined.age.mean(), joined.age.std()
    standardised = joined.assign(age=(joined.age - centre) / unit).dropna(subset="bmi")
    expected = pooled_glm(standardised, "logistic", formula)
    expected.loc["age"] /= unit
    run = joint(tables, model="logistic", formula=formula, reference={"ward": "east"})
    assert_matches(run, expected, only=["age", "bmi", "ward=north", "ward=west"])

    penalised = {"model": "logistic", "label": "y", "alpha": 0.01}
    found, whole = (
        joint(tables, **penalised).model,
        fitted([joined[["age", "bmi", "ward", "y"]]], "basic", **penalised).model,
    )
    rows = support.tables([joined])["a"]
    scores = (model.predictor.scores(rows, model.study, print) for model in (found, whole))
    np.testing.assert_allclose(*scores, atol=0.03)


def test_the_check_goes_by_the_shared_rows():
    """A level is common in its party's table and a value is, but each in few of the shared rows."""
    frame = people()
    frame.loc[[3, 7], "ward"] = frame.loc[400:, "ward"] = "attic"
    frame.loc[5, "age"] = frame.loc[400:, "age"] = 5000
    tables, _ = split_columns(frame, *LAYOUTS["two"])
    options = {"model": "linear", "formula": "pulse ~ age + bmi + ward"}
    shown = estimates_of(joint(tables, **options)).dropna().index
    assert {"bmi", "ward=west"} <= set(shown) and not {"age", "ward=attic"} & set(shown)
    assert "age" in estimates_of(joint(tables, min_count=1, **options)).dropna().index


def test_a_level_with_one_outcome_among_the_shared_rows_is_set_aside():
    frame = people()
    frame.loc[:399, "y"] *= frame.ward != "north"
    tables, joined = split_columns(frame, ["age", "y"], ["ward"])
    run = joint(tables, model="logistic", formula="y ~ age + ward")
    assert run.model.training.unvaried == ("ward=north",)
    expected = pooled_glm(joined[joined.ward != "north"], "logistic", "y ~ age + ward")
    assert_matches(run, expected, only=["age", "ward=west"])


@pytest.mark.parametrize("term", ["age:bmi", "I(age / bmi)"])
def test_a_term_of_two_parties_is_refused(term):
    tables, _ = split_columns(people(), *LAYOUTS["two"])
    with pytest.raises(InputError, match='term of "age" and "bmi", which are at p0 and p1'):
        joint(tables, model="logistic", formula=f"y ~ ward + {term}")


def test_an_extreme_cell_that_does_not_match_is_named_as_a_cause():
    frame = people()
    frame.loc[450, "age"] = 1e12
    tables, _ = split_columns(frame, *LAYOUTS["two"])
    with pytest.raises(InputError, match=r'"age".*whole table.*unpooled check'):
        joint(tables, model="logistic", formula="y ~ age + bmi")


@pytest.mark.parametrize("parties", sample([2, 3], 3))
@pytest.mark.parametrize("name", sample(["bank", "adult"], "bank"))
def test_public_tables(data_dir, name, parties):
    if name == "bank":
        frame, terms = support.bank(data_dir), "age marital balance housing duration poutcome"
        frame = frame.assign(y=(frame.y == "yes").astype(int))
    else:
        frame, terms = support.adult(data_dir), "age sex hours race loss relationship"
        frame = frame.assign(y=(frame.income == ">50K").astype(int))
    columns, formula = [*terms.split(), "y"], "y ~ " + " + ".join(terms.split())
    tables, joined = split_columns(frame, *(columns[k::parties] for k in range(parties)))
    run = joint(tables, clear=False, model="logistic", formula=formula)
    assert_matches(run, pooled_glm(pd.DataFrame(joined), "logistic", formula))
