"""What a regression's figures give away, by a slow and obvious reckoning on the pooled table."""

import json

import numpy as np
import pandas as pd
import patsy
import pytest

import support
import unpooled
from mpc.studies import study
from regression_oracles import assert_matches, fitted, our_name, pooled_glm, with_party
from unpooled.errors import InputError

LAYOUTS = {"two": (70, 50), "dominant": (300, 24, 20), "tiny": (60, 50, 3), "padded": (40, 30, 30)}
FORMULAS = [
    "y ~ x + g",
    "y ~ x + g + party",
    "y ~ g * h",
    "y ~ party:h - 1",
    "y ~ x * g + flag",
    "y ~ x + twin + skewed",
    "y ~ flag + h * party",
]


def drawn(seed, sizes):
    """Tables with rare levels, a seldom-ticked flag, a heavy tail and twin columns."""
    random, rows = np.random.default_rng(seed), sum(sizes)
    x, seldom = random.normal(size=rows), lambda count: random.permutation(rows) < count
    frame = pd.DataFrame(
        {
            "x": x,
            "g": random.choice(list("abcd"), rows, p=random.dirichlet([8, 8, 1, 0.4])),
            "h": random.choice(list("uv"), rows, p=random.dirichlet([2, 6])),
            "flag": 1.0 * seldom(random.integers(1, 12)),
            "twin": x + seldom(random.integers(1, 4)),
            "skewed": np.exp(random.normal(0, random.uniform(1, 3), rows)),
            "y": x + random.normal(size=rows),
        }
    )
    return [frame[end - size : end] for size, end in zip(sizes, np.cumsum(sizes), strict=True)]


def most_known(sites, formula, model):
    """The largest share of an outside label's variance that the opened figures take away.

    The curious party knows every other cell. Least squares is linear in the labels, so each figure
    is one equation in them. It is taken to be good to a thousandth of its error, which is generous.
    """
    pooled, estimates = with_party(sites), model.evidence.intervals
    for column, level in {e.name.split("=")[0]: e.reference for e in estimates}.items():
        if level is not None:
            pooled[column] = pd.Categorical(pooled[column], [level, *{*pooled[column]} - {level}])
    table = patsy.dmatrix(formula.split("~")[1], pooled, return_type="dataframe")
    table.columns = [":".join(sorted(our_name(name).split(":"))) for name in table]
    influences = pd.DataFrame(np.linalg.pinv(table).T, columns=table.columns)
    names = [":".join(sorted(own.name.split(":"))) for own in estimates]
    equations = influences[names].to_numpy(copy=True)
    equations /= np.linalg.norm(equations, axis=0)
    shares = []
    for party in pooled.party.unique():
        outside = equations[pooled.party != party]
        spread = outside.T @ outside + 1e-6 * np.eye(outside.shape[1])
        shares.append(((outside @ np.linalg.inv(spread)) * outside).sum(axis=1).max())
    return max(shares)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_no_party_can_solve_for_another_partys_label(layout):
    unchecked, standing = [], 0
    for seed, formula in enumerate(FORMULAS * (5 if support.SLOW else 1)):
        sites = drawn(seed + 100 * list(LAYOUTS).index(layout), LAYOUTS[layout])
        if layout == "padded":  # with rows of its own in every level
            made_up = pd.concat(drawn(99, [120])).assign(g=list("abcd") * 30, flag=[0, 1, 1] * 40)
            sites[0] = pd.concat([sites[0], made_up], ignore_index=True)
        options = {"model": "linear", "formula": formula, "levels": {"h": ["u", "v"]}}
        if "g" in formula.split():
            options["levels"] = {"g": list("abcd"), **(options["levels"] if "h" in formula else {})}
        elif "h" not in formula:
            del options["levels"]
        try:
            model = fitted(sites, "mpc", **options).model
        except InputError:
            continue
        standing += 1
        if model.evidence.intervals:
            assert most_known(sites, formula, model) < 0.92, (seed, formula)
        if not any(unchecked):
            try:
                exact = fitted(sites, "mpc", min_count=1, **options).model
                unchecked.append(most_known(sites, formula, exact) > 0.99)
            except InputError:
                pass
    assert any(unchecked), "the reckoning must find a label when the check is off"
    assert standing >= len(FORMULAS) - 1


def clinic(rows=300):
    frame = support.clinic(rows)
    return frame.assign(y=1 * (frame.y == "ill"))


def in_attic(frame, *rows):
    return frame.assign(ward=frame.ward.mask(frame.index.isin(rows), "west wing"))


def test_a_thin_level_is_fitted_and_in_no_message_file_or_attribute(tmp_path):
    frame, formula = in_attic(clinic(), *range(30), 150, 151), "pulse ~ age + ward"
    run = fitted(support.divided(frame, 3), "mpc", model="linear", formula=formula)
    expected = pooled_glm(frame, "linear", formula)
    assert run.model.suppressed() == ["ward=west wing"]
    assert_matches(run, expected.drop("ward=west wing"))
    assert dict(run.shown)["weights"].shape == (2, 4)

    sites = dict(zip("abc", support.divided(frame, 3), strict=True))
    estimator = unpooled.simulate(sites, model="linear", formula=formula)
    estimator.save(path := tmp_path / "model.json")
    place = estimator.coef_names_.index("ward=west wing")
    assert json.loads(path.read_text(encoding="utf-8"))["weights"][0][place] is None
    for own in (estimator, unpooled.load(path)):
        assert np.isnan(own.coef_).tolist() == [k == place for k in range(len(own.coef_))]
        with pytest.warns(UserWarning, match="2 rows with .*west wing.* counts as an unseen one"):
            found = own.predict(frame[150:152])
        with pytest.warns(UserWarning, match="cellar|level"):
            assert (found == own.predict(frame[150:152].assign(ward="cellar"))).all()
    shown = support.result_of("show", path)
    assert shown["suppressed"] == ["ward=west wing"]
    assert "merge it with another level" in shown["disclosure"][0]


def test_a_partys_own_equation_does_not_give_a_hidden_weight_away():
    """Its term for the site has only its own rows, and so solves for the level that it padded."""
    frame, formula = in_attic(clinic(), *range(30), 200), "pulse ~ age + ward + party"
    sites = support.divided(frame, 2)
    model = fitted(sites, "mpc", model="linear", formula=formula).model
    assert model.suppressed() == ["ward=west wing", "party=p1"]
    assert most_known(sites, formula, model) < 0.5


@pytest.mark.parametrize("rows", [0, 1, 3])
def test_a_thin_reference_cell_hides_what_is_measured_against_it(rows):
    frame = clinic().assign(a=list("uv") * 150, b=list("stt") * 100)
    frame = frame.drop(frame.query("a == 'u' and b == 's'").index[rows:])
    run = fitted(support.divided(frame, 3), "mpc", model="linear", formula="pulse ~ age + a * b")
    assert [own.name for own in run.model.evidence.intervals] == ["age"]
    expected = pooled_glm(frame, "linear", "pulse ~ age + a * b").estimate["age"]
    assert run.model.evidence.intervals[0].estimate == pytest.approx(expected, abs=3e-4)
    options = {"model": "linear", "formula": "pulse ~ age + a * b", "reference": {"b": "t"}}
    if rows == 3:  # as the result advises
        other = fitted(support.divided(frame, 3), "mpc", **options).model
        assert other.suppressed() == ["b=s", "a=v:b=s"]


def test_a_level_that_nobody_holds_looks_like_one_that_a_few_do():
    levels = {"ward": ["east", "north", "west", "west wing"]}
    for model, options in [("logistic", {"formula": "y ~ age + ward", "label": None}), ("svm", {})]:
        runs = [
            study(in_attic(clinic(), *rows), model=model, levels=levels, **options)
            for rows in ([150], [150, 151, 250], [])
        ]
        supports = [dict(run.shown)["column support"].tolist() for run in runs]
        assert supports[0] == supports[1] == supports[2]
        assert [run.model.suppressed() for run in runs] == [["ward=west wing"]] * 3


@pytest.mark.parametrize("model", ["logistic", "svm", "elastic-net"])
def test_a_penalised_model_does_not_depend_on_a_thin_flags_few_cells(model):
    def weights(*ticked):
        frame = clinic().assign(flag=lambda own: own.index.isin([*range(40), *ticked]) * 1.0)
        found = study(frame, model=model).model
        assert found.evidence.omitted == bool(ticked)
        assert not found.suppressed()
        return found.predictor.weights

    for ticked in ([150], [150, 220, 299]):
        np.testing.assert_allclose(
            weights(*ticked), weights(), atol=0.02 if model == "svm" else 2e-3
        )


def test_the_weights_of_a_category_do_not_add_up_to_a_lone_rows_residual():
    frame = in_attic(clinic(), 150)
    for min_count, is_leak in [(1, True), (5, False)]:
        model = study(frame, model="logistic", min_count=min_count).model
        weights = dict(
            zip(model.schema.encoded_names(), model.predictor.weights[0, :-1], strict=True)
        )
        total = sum(weights[f"ward={name}"] for name in ("east", "north", "west"))
        assert (abs(total) > 0.01) == is_leak


def test_only_the_party_with_a_dominant_value_is_told_where_it_lies():
    frame, formula = clinic(), "y ~ age + bmi + ward"
    frame.loc[150, "bmi"] = 9999
    run = fitted(support.divided(frame, 3), "mpc", model="logistic", formula=formula)
    assert run.model.suppressed() == ["bmi"]
    assert_matches(run, pooled_glm(frame, "logistic", formula).drop(["bmi", "(intercept)"]))
    bmi = run.model.schema.features[1]
    assert (bmi.mean, bmi.scale) == (0, 1)
    assert [text[:2] for text in run.warnings if "that term is hidden" in text] == ["p1"]


SPIKE = "1 / (1 + (1000 * (income - 150))**2)"
STEP = "(income - {0}) / sqrt((income - {0})**2) * bmi / 5000"


@pytest.mark.parametrize(
    ("options", "hidden"),
    [
        ({"formula": "y ~ age + I(1 / (income - 150.001))"}, 1),
        ({"formula": f"y ~ age + I(sex + bmi / 100 * {SPIKE})"}, 1),
        ({"formula": "y ~ age", "offset": f"bmi / 1000 * {SPIKE}"}, None),
        ({"formula": "y ~ age", "offset": f"sex + bmi / 100 * {SPIKE}"}, None),
        (
            {"formula": "y ~ age", "offset": f"sex + {STEP.format(149.5)} - {STEP.format(150.5)}"},
            None,
        ),
        ({"formula": "y ~ age", "weights": "heavy"}, None),
        ({"formula": "heavy ~ age"}, None),
        ({"formula": "y ~ age + log(bmi / (age + 1))", "offset": "log(bmi * age + 1)"}, 0),
    ],
    ids=str,
)
def test_arithmetic_that_picks_out_a_row(options, hidden):
    frame = clinic().assign(income=range(300), sex=[0, 1] * 150, heavy=1.5)
    frame.loc[150, "heavy"] = 900
    sites = support.divided(frame, 3)
    if hidden is None:
        with pytest.raises(InputError, match="One row stands out in"):
            fitted(sites, "mpc", model="linear", **options)
    else:
        assert len(fitted(sites, "mpc", model="linear", **options).model.suppressed()) == hidden


def test_a_regression_needs_twice_as_many_outside_rows_as_terms():
    frame, formula = clinic(), "pulse ~ age + bmi + y + I(age**2) + age:bmi + I(bmi**2)"
    with pytest.raises(InputError, match="under 14 rows, which is twice the model's terms"):
        fitted([frame[:287], frame[287:]], "mpc", model="linear", formula=formula)
    assert fitted([frame[:270], frame[270:]], "mpc", model="linear", formula=formula).model


def test_a_single_outside_event_or_class_is_refused():
    frame = clinic()
    lone = frame.assign(y=frame.y * (frame.index < 100) + (frame.index == 150))
    with pytest.raises(InputError, match='One row stands out in "y"'):
        study(lone, model="logistic")
    with pytest.raises(InputError, match="a class is held by a single row"):
        study(frame.assign(y=frame.y.mask(frame.index.isin([*range(9), 150]), 2)), model="svm")


@pytest.mark.parametrize("few", [0, 2, 4, 5])
def test_few_outside_events_look_like_none(few):
    frame = clinic().assign(y=lambda own: 1 * own.index.isin([*range(23), *range(200, 200 + few)]))
    options = {"model": "cox", "formula": "age", "time": "pulse", "event": "y"}
    training = fitted(support.divided(frame, 2), "mpc", **options).model.training
    assert (training.events, "events" in training.rounded) == (
        (25, True) if few < 5 else (28, False)
    )


@pytest.mark.parametrize("model", ["linear", "logistic", "poisson"])
def test_estimates_are_rounded_to_about_a_hundredth_of_their_errors(model):
    frame = clinic(900).assign(visits=np.random.default_rng(0).negative_binomial(1, 0.02, 900))
    formula = {"linear": "pulse", "logistic": "y", "poisson": "visits"}[model] + " ~ age + bmi"
    run = fitted(support.divided(frame, 3), "mpc", model=model, formula=formula)
    expected = pooled_glm(frame, model, formula, robust=model == "poisson")
    assert_matches(run, expected)
    steps = 2.0 ** dict(run.shown)["weights"][1].ravel()[:2]
    shares = steps / expected.error[["age", "bmi"]]
    assert ((shares > 1 / 800) & (shares <= 1 / 100)).all(), shares
    errors = [own.standard_error for own in run.model.evidence.intervals]
    assert errors == [float(f"{error:.3g}") for error in errors]
