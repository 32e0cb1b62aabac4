"""Analyses that a party aims at single rows, by its options or by what it puts in its own table."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import support
from mpc.studies import study
from regression_oracles import (
    assert_matches,
    estimates_of,
    fitted,
    pooled_cox,
    pooled_glm,
    with_party,
)
from unpooled.errors import InputError
from unpooled.schema.scaling import transform
from unpooled.tables.frames import from_frame


def clinic(rows=300):
    frame = support.clinic(rows)
    return frame.assign(y=1 * (frame.y == "ill"), income=np.arange(rows) + 1, sex=frame.index % 2)


def linear(frame, formula, **options):
    sites = support.divided(frame, 2) if isinstance(frame, pd.DataFrame) else frame
    return fitted(sites, "mpc", model="linear", formula=formula, **options)


GAP = "(income - 201)**2"
NESTED_POWERS = "(" * 10 + f"(1 - {GAP} / 90000)" + "**4)" * 10


@pytest.mark.parametrize(
    "offset",
    [
        f"sex + bmi / 100 * {NESTED_POWERS}",
        f"({GAP} * sex + 1e-9 * (sex + bmi / 100)) / ({GAP} + 1e-9)",
        f"log({GAP} * 2.718281828**sex + 1e-4 * 2.718281828**(sex + bmi / 100)) "
        f"- log({GAP} + 1e-4)",
        "sex + bmi * 1e-10 / log(income / 200.99999799)",
    ],
    ids=["nested powers", "a ratio", "logarithms", "a logarithm as divisor"],
)
def test_an_offset_that_is_an_ordinary_column_but_for_one_persons_cell(offset):
    frame = clinic()
    mean = estimates_of(linear(frame, "y ~ party - 1", offset=offset, min_count=1)).estimate
    assert 100 * (-150 * mean["party=p1"] % 1) == pytest.approx(frame.bmi[200], abs=0.3)
    with pytest.raises(InputError, match="One row stands out"):
        linear(frame, "y ~ party - 1", offset=offset)


def test_ordinary_arithmetic_hides_nothing():
    terms = ["log(income + 1)", "I(bmi / (age + 10))", "I(age**3):I(bmi**2)", "log(age * bmi)"]
    assert not linear(clinic(), "pulse ~ " + " + ".join(terms)).model.suppressed()


def test_which_terms_are_hidden_does_not_answer_a_question_for_each():
    """Each term has a spike at one person, if that person's outcome is 1."""
    terms = [
        f"I({column} + 1e5 / (1 + 1e12 * ((income - {201 + k})**2 + (y - 1)**2)))"
        for k, column in enumerate(["age", "bmi", "sex"])
    ]
    hidden = set()
    for outcomes in ([1, 0, 0], [0, 1, 1]):
        frame = clinic()
        frame.loc[200:202, "y"] = outcomes
        hidden.add(tuple(linear(frame, "pulse ~ " + " + ".join(terms)).model.suppressed()))
    assert [len(names) for names in hidden] == [3]


def test_a_refusal_does_not_answer_a_question_for_each_term():
    """A term is constant unless its person's outcome is 1, and the refusal names constant terms."""
    terms = [f"I(5 + 1 / (1 + 1e30 * ((income - {k})**2 + (y - 1)**2)))" for k in range(201, 206)]
    frame, formula = clinic(), "pulse ~ " + " + ".join(terms)
    frame.loc[200:204, "y"] = [1, 1, 0, 1, 1]
    with pytest.raises(InputError, match=r'collinearity among "[^"]*203[^"]*":'):
        linear(frame, formula, min_count=1)
    with pytest.raises(InputError, match='over 4 different expressions in "income" and "y"'):
        linear(frame, formula)


@pytest.mark.parametrize("formula", ["pulse ~ job:y - 1", "pulse ~ job * y"])
def test_a_party_that_fills_every_cell_does_not_see_where_the_others_few_rows_lie(formula):
    frame = clinic().assign(job="clerk", y=lambda own: own.y.map({0: "well", 1: "ill"}))
    frame.loc[280:289, "job"], frame.loc[290:, "job"] = "judge", "mayor"
    cells = [(job, y) for job in ("judge", "mayor") for y in ("ill", "well")] * 5
    padding = frame[:20].assign(job=[job for job, _ in cells], y=[y for _, y in cells])

    def hidden(ill_judges, ill_mayors):
        other = frame[150:].copy()
        other.loc[280:, "y"] = [
            "ill" if k < n else "well" for n in (ill_judges, ill_mayors) for k in range(10)
        ]
        return linear([pd.concat([frame[:150], padding]), other], formula).model.suppressed()

    assert hidden(1, 0) == hidden(0, 1) != []


def test_cells_that_one_site_alone_holds_are_shown():
    frame = clinic().assign(
        site=np.repeat(["a", "b"], 150), sex=lambda own: own.sex.map("s{}".format)
    )
    for formula in ("pulse ~ site * sex", "pulse ~ party * sex"):
        assert not linear(frame, formula).model.suppressed()


def test_a_heavy_weight_does_not_make_a_levels_mean_one_persons_label():
    frame = clinic().assign(g=[*"abcdef"] * 50, w=1.0)
    frame.loc[297:, "w"] = 5000.0
    exact = estimates_of(linear(frame, "pulse ~ g - 1", weights="w", min_count=1)).estimate
    np.testing.assert_allclose(exact[["g=d", "g=e", "g=f"]], frame.pulse[297:], atol=0.2)
    run = linear(frame, "pulse ~ g - 1", weights="w")
    assert run.model.suppressed() == ["g=d", "g=e", "g=f"]


def test_check_names_the_row_that_its_weight_singles_out(tmp_path):
    frame = clinic(60).assign(g=[*"abcdef"] * 10, w=[1.0, 2.0, 3.0] * 19 + [5000.0] * 3)
    options = ["--model", "linear", "--formula", "pulse ~ g", "--weights", "w"]
    text = support.command("check", *support.saved(tmp_path, frame), *options).stdout
    assert "Lines 59, 60 and 61: the terms give it a leverage" in " ".join(text.split())


def test_survey_weights_hide_nothing():
    frame = clinic().assign(w=np.random.default_rng(0).lognormal(5, 0.7, 300))
    run = linear(frame, formula := "pulse ~ age + bmi + ward", weights="w")
    assert_matches(run, pooled_glm(frame, "linear", formula, frame.w, robust=True))


@pytest.mark.parametrize("others", [0, 1], ids=["another level", "this level"])
def test_a_row_that_loses_its_level_has_no_part_in_one_that_only_another_party_holds(others):
    """That party takes its own rows off the level's gradient, and would be left with that row's."""
    frame = clinic().drop(columns="income")
    frame.loc[:19, "ward"], frame.loc[200, "ward"] = "attic", "attic" if others else "cellar"

    def left_over(**options):
        model, own = study(frame, 2, model="logistic", **options).model, frame[:20]
        scores = model.predictor.scores(from_frame(own, "own"), model.study, print)[:, 0]
        weight = model.predictor.weights[0, model.schema.encoded_names().index("ward=attic")]
        return abs(weight * model.study.alpha * len(frame) - (own.y - expit(scores)).sum())

    frame.loc[200, "y"] = 1
    assert left_over() < 0.01
    assert (left_over(min_count=1) > 0.1) == bool(others)


def test_a_tube_that_leaves_out_one_row_does_not_give_that_row():
    frame = clinic(200)[["age", "bmi", "pulse"]].assign(y=np.append(np.zeros(100), range(100)))
    frame.loc[199, "y"] = 110
    options = {"model": "svr", "epsilon": 80.0, "alpha": 1.0}
    model = study(frame, 2, **options, min_count=1).model
    (_, centre, scale), slopes = model.schema.scaling(), model.predictor.weights[0, :-1]
    row = (frame.iloc[199, :3] - centre) / scale
    np.testing.assert_allclose(slopes * len(frame), row, atol=0.01)
    with pytest.raises(InputError, match=r"so few support vectors.*smaller --epsilon"):
        study(frame, 2, **options)
    assert study(frame, 2, **options | {"epsilon": 50.0}).model


def test_a_classifier_does_not_rest_on_one_outside_support_vector():
    x = np.array([*range(20), *range(60, 80), *range(15), 25, *range(70, 94)], float)
    frame = pd.DataFrame({"x": x, "y": x > 40})
    with pytest.raises(InputError, match=r"so few support vectors.*larger --alpha"):
        study(frame, 2, model="svm")
    assert study(frame, 2, model="svm", alpha=0.5).model


def test_the_rows_are_no_peaks_in_a_kernel_model():
    """The attacker scores every possible row against the others' part of the weights."""
    frame = pd.DataFrame(np.random.default_rng(0).integers(40, size=(52, 2)), columns=["a", "b"])
    frame["y"] = frame.index % 2
    grid = np.indices((40, 40)).reshape(2, -1).T * 1.0

    def found(**options):
        options |= {"model": "logistic", "kernel": "rbf", "gamma": 150.0, "alpha": 1.0}
        model = study(None, [frame[:40], frame[40:]], components=256, **options).model
        weights, own = (
            model.predictor.weights[0],
            transform(frame.values[:40, :2] * 1.0, model.schema),
        )
        residuals = frame.y[:40] - expit(own @ weights[:-1] + weights[-1])
        theirs = weights[:-1] * len(frame) - own.T @ residuals
        peaks = np.argsort(-np.abs(transform(grid.copy(), model.schema) @ theirs))[:12]
        return model, len({*map(tuple, grid[peaks])} & {*map(tuple, frame.values[40:, :2])})

    assert found(min_count=1)[1] >= 8
    model, rows = found()
    assert rows <= 1
    assert "8 Fourier features in place of 256" in " ".join(model.disclosure())


def cox(sites, formula, **options):
    options = {"time": "pulse", "event": "y", "strata": ["income"], **options}
    return fitted(sites, "mpc", model="cox", formula=formula, **options)


def test_a_stratum_of_ones_own_rows_and_one_other_does_not_tell_its_time():
    own, other = clinic(30).assign(income=45, pulse=np.linspace(40, 110, 30), y=1), clinic(60)[30:]

    def estimate(time, **options):
        theirs = other.assign(y=1, pulse=other.pulse.mask(other.income == 45, time))
        return estimates_of(cox([own, theirs], "party", **options)).estimate.item()

    assert estimate(60, min_count=1) > estimate(70, min_count=1) + 0.2
    with pytest.raises(InputError, match="Add party to --strata"):
        estimate(60)


def test_a_thin_stratum_beside_large_ones_hides_only_what_one_party_holds():
    frame = clinic(100).assign(income=0, event=lambda own: own.y, time=lambda own: own.pulse)
    sites = support.divided(frame, 2)
    assert not cox(sites, "age + party").model.suppressed()
    frame.loc[[*range(10), 70], "income"] = 1
    run = cox(sites := support.divided(frame, 2), "age + party")
    expected = pooled_cox(with_party(sites), "age + party", strata=["income"])
    assert_matches(run, expected.loc[["age"]])
