"""A formula or a filter that is refused gets the message that names its fault."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

from support import error_of, result_of, saved
from unpooled import InputError
from unpooled.formula.terms import parse_formula


def long_sum(terms):
    return " + ".join(f"x{k}" for k in range(terms))


@pytest.mark.parametrize(
    ("formula", "said"),
    [
        ("y ~ a/b", "For b nested in a, write a + a:b"),
        ("y ~ (a + b)^2", "For (a + b)^2, write a + b + a:b"),
        ("y ~ a**2", "for a square, write I(age**2)"),
        ("y ~ .", "Name the columns"),
        ("y ~ a + 2", '"2" is not a term'),
        ("y ~ a + (1|g)", "there are no random effects. For (1|site), add the term C(site)"),
        ("y ~ a + as.factor(g)", "write C(stage)"),
        ("y ~ ns(a, df = 3)", "write cr(age, knots=[20, 50, 80])"),
        ("Surv(time, status == 2) ~ a", "with --time and --event"),
        ("y ~ a >= 65", "a comparison in I()"),
        ("y ~ I(a > 1 & b < 2)", 'Write "and", "or" and "not"'),
        ("y ~ cut(a, 3)", "Write it like cut(age, [40, 65])"),
        ("y ~ bs(a > 1, knots=[0, 1])", "a spline cannot hold a comparison"),
        ("y ~ " + "*".join("abcdefghijklmnopqrstuvwx"), "it has over 500 terms"),
        ("y ~ " + long_sum(501), "it has over 500 terms"),
        (long_sum(501), "it has over 500 terms"),
        ("y ~ " + "+".join("a" * 1900), "it has over 500 terms"),
        ("y ~ (a + b", "it cannot be read"),
    ],
    ids=lambda text: text[:24],
)
def test_a_refused_formula_is_told_its_own_fault(formula, said):
    with pytest.raises(InputError) as refusal:
        parse_formula(formula)
    assert said in str(refusal.value)


@pytest.mark.parametrize("left", ["y ~ ", ""])
def test_a_sum_of_500_terms_is_read(left):
    assert len(parse_formula(left + long_sum(500)).terms) == 500


@pytest.mark.parametrize(
    ("refused", "advised"), [("a/b", "a + a:b"), ("(a + b)**2", "a + b + a:b")]
)
def test_the_advised_formula_fits_what_the_refused_one_means(tmp_path, refused, advised):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(90, 3)), columns=["a", "b", "y"])
    files, model = saved(tmp_path, frame[:40], frame[40:]), tmp_path / "model.json"
    study = ["--model", "linear", "--privacy", "basic", "--formula", f"y ~ {advised}"]
    result_of("simulate", *files, *study, "--out", model)
    expected = smf.ols(f"y ~ {refused}", frame).fit().fittedvalues[:40]
    np.testing.assert_allclose(result_of("predict", model, files[0])["prediction"], expected, 1e-6)


def test_a_filter_that_orders_levels_is_told_that_they_are_levels(tmp_path):
    (file,) = saved(tmp_path, pd.DataFrame({"arm": ["A", "B"] * 10, "y": range(20)}))
    said = error_of("check", file, "--privacy", "basic", "--where", "arm > 'A'")
    assert "holds levels, so --where can only ask whether it is one of them" in said
