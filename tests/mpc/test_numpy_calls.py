"""The same lines of NumPy on floats and on secrets, and what happens at the ends of a range."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

from mpc.clear import ENGINES, ClearEngine, evaluate, numbers
from unpooled.stats.numbers import departures, divisors, smooth, within

RANDOM = np.random.default_rng(0)
X, Y = (np.rint(RANDOM.normal(0, 3, (2, 40, 3)) * 2**20) / 2**20).clip(-10, 10)


@smooth([-10, -5, -2, 0, 2, 5, 10])
def waves(x):
    return np.sin(x / 2), np.cos(x / 2)


def textbook(x, y):
    positive = np.abs(y) + 0.125
    return [
        np.exp(x) / (1 + np.exp(x)),
        np.log(positive),
        np.log1p(x**2),
        x / positive,
        1 / positive,
        np.sqrt(positive),
        np.where((x <= 1) & ~(y > 0), x, 2.5),
        np.where((x >= 1) | (y < -1), 0, y),
        np.maximum(x, y) + np.minimum(x, 0) + np.clip(y, -1, 2),
        np.mean(x, axis=0) - x.mean(),
        np.cumsum(x, axis=0)[1:] + np.diff(y, axis=0),
        np.concatenate([x, np.ones((1, 3))]).T @ np.stack([y[0]] * 41),
        np.arange(3) * x - np.arange(3) / positive,
        np.logaddexp(x, y) + special.expit(x),
        special.log_ndtr(x) + special.ndtr(y),
        np.rint(x) + np.all(x < 2, axis=0) + np.any(x > 5, axis=0),
        *waves(x),
        departures(x) + 0 * x,
    ]


def with_ranges(x, y):
    return textbook(within(x, -10, 10), within(y, -10, 10))


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("function", [textbook, with_ranges])
def test_secrets_give_what_floats_give(engine, function):
    for found, expected in zip(evaluate(engine, function, X, Y), function(X, Y), strict=True):
        assert_allclose(found, expected, rtol=1e-6, atol=1e-6)


def test_every_result_lies_in_the_range_that_it_states():
    engine = ClearEngine()
    for result in with_ranges(engine.secret(X), engine.secret(Y))[:-1]:
        values = numbers(result)
        assert result.range.low - 1e-6 <= values.min() <= values.max() <= result.range.high + 1e-6


@pytest.mark.parametrize("size", [1, 3000])
@pytest.mark.parametrize("ends", [None, (2.0**-20, 2.0**30), (1, 7), (3, 5e5)])
def test_quotients_and_logarithms_keep_their_digits_at_any_size(size, ends):
    engine, values = ClearEngine(), np.geomspace(*(ends or (2.0**-20, 2.0**39)), size)
    x = engine.secret(values)
    x = within(x, *ends) if ends else x
    values = numbers(x)
    assert_allclose(numbers(np.log(x)), np.log(values), atol=2e-7)
    assert_allclose(numbers(3 / x), 3 / values, rtol=1e-10, atol=1e-11)
    assert not numbers(departures(x) + 0 * x).any()


@pytest.mark.parametrize(
    ("function", "inside", "outside"),
    [
        (np.exp, 13.9, 14.1),
        (np.log, 1e-6, 0.0),
        (np.log, 9e11, 2e12),
        (np.sqrt, 0.0, -1e-3),
        (lambda x: 1 / x, 1e-6, -1.0),
        (lambda x: x * x, 2e6, 1e7),
        (lambda x: x**4, 1e3, 1e4),
        (special.log_ndtr, -60.0, -70.0),
        (lambda x: waves(x)[0], 10.0, 10.1),
    ],
)
def test_leaving_a_range_is_noticed(function, inside, outside):
    for values, expected in (([inside] * 2, False), ([inside, outside], True)):
        x = ClearEngine(checks=not expected).secret(values).bounded
        result = function(x)
        assert bool(numbers(departures(x))) == expected
        assert_allclose(numbers(result)[0], function(np.array(inside)), rtol=1e-6, atol=1e-9)


@pytest.mark.parametrize("seed", range(40))
def test_any_expression_is_right_or_noticed(seed):
    random, engine = np.random.default_rng(seed), ClearEngine(checks=False)
    operations = [
        np.add,
        np.subtract,
        np.multiply,
        np.multiply,
        np.maximum,
        lambda x, y: x * y.sum(),
        lambda x, y: x / (1 + np.abs(y)),
    ]
    floats = list(np.rint(random.uniform(1, 2, (3, 4)) * 10.0 ** random.integers(1, 7, (3, 1))))
    secrets = [engine.secret(values).bounded for values in floats]
    for _ in range(4):
        operation, (i, j) = random.choice(operations), random.integers(len(floats), size=2)
        floats.append(operation(floats[i], floats[j]))
        secrets.append(operation(secrets[i], secrets[j]))
    if numbers(departures(secrets[0]) + 0 * secrets[0]).any():
        assert np.abs(floats).max() > 1e5 or np.abs(floats).max(axis=1).prod() > 1e12
    else:
        assert_allclose([numbers(own) for own in secrets], floats, rtol=1e-6, atol=1e-5)


@pytest.mark.parametrize("ends", [None, (0, 1e9)])
def test_divisors_are_prepared_together_and_may_be_zero(ends):
    def quotients(counts):
        each, total = divisors(counts[:, np.newaxis], counts.sum())
        return counts[:, np.newaxis] / each, counts / total

    counts = np.array([0.0, 1, 7, 123_456_789])
    secret = ClearEngine().secret(counts, 0)
    for found in (
        quotients(counts),
        map(numbers, quotients(within(secret, *ends) if ends else secret)),
    ):
        each, shares = found
        assert_allclose(each[:, 0], [0, 1, 1, 1], atol=1e-11)
        assert_allclose(shares, counts / counts.sum(), atol=1e-11)


def test_a_product_that_is_proven_to_fit_is_not_tested():
    x = within(ClearEngine().secret(X), -10, 10)
    (x * x * x).sum()
    assert departures(x) == 0


def test_a_secret_gives_no_values_away():
    x = ClearEngine().secret(X)
    for misuse in (np.asarray, bool, np.sort, np.sin):
        with pytest.raises(TypeError):
            misuse(x)
