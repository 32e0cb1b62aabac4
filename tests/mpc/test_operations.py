"""Every operation on every engine, against Python's integers, NumPy and SciPy.

SPU is slow to start. So each engine runs all the functions marked `@case` in one job, and a test
looks up what its function returned.
"""

import random

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import linalg, special

from mpc.clear import ENGINES, ClearEngine, evaluate_all, integers, numbers
from unpooled.models.linear.openings import MEANS
from unpooled.mpc import arithmetic, floating, matrices, ring
from unpooled.mpc.builtin.role import Role
from unpooled.mpc.exit import Figure, open_early
from unpooled.mpc.floating import Exponent, Floating
from unpooled.mpc.opened import FINISHED
from unpooled.mpc.secret import ULP, Secret, concatenate, stack, together
from unpooled.mpc.shares import Input

CASES = {}
RANDOM, DRAW = np.random.default_rng(0), random.Random(0)


def case(*arguments):
    def enter(function):
        CASES[function] = arguments
        return function

    return enter


class Results:
    def __init__(self, engine):
        found = evaluate_all(engine, [(function, *own) for function, own in CASES.items()])
        self.engine, self._found = engine, dict(zip(CASES, found, strict=True))

    def __call__(self, function):
        return [numbers(secret) for secret in self._found[function]]

    def integers(self, function):
        return [integers(secret.share) for secret in self._found[function]]


@pytest.fixture(scope="module", params=ENGINES)
def results(request):
    return Results(request.param)


def limbs(values):
    """Integers of 128 bits, in parts that floats can hold. `whole` joins them in secret."""
    return Input(np.array([(values >> 43 * k) % 2**43 for k in range(3)], float), 0)


def whole(parts, bits=0):
    return Secret(parts.engine, (parts[0] + parts[1] * 2**43 + parts[2] * 2**86).share, bits)


def drawn(*shape):
    return np.array([DRAW.getrandbits(128) for _ in np.ndindex(shape)], object).reshape(shape)


def signed(values):
    return (values + 2**127) % 2**128 - 2**127


def grid(values):
    return np.rint(np.asarray(values) / ULP) * ULP


def both_signs(values):
    return np.concatenate([values, -np.asarray(values)])


# The three operations of an engine

EDGES = np.array([2**k + d for k in (0, 1, 31, 62, 63, 64, 65, 124) for d in (-1, 0, 1)], object)
IN_RANGE = both_signs([*EDGES, 2**125 - 1, *(DRAW.getrandbits(k) for k in range(5, 126, 5))])
FACTORS = np.array([*both_signs(EDGES), 2**127, 2**127 - 1, *drawn(21)], object)
MATRICES = drawn(5, 300), drawn(300, 3)
MANY = np.tile(IN_RANGE, 22)  # enough for Cheetah's narrow ring


@case(limbs(FACTORS))
def products(parts):
    x = whole(parts)
    table, flags = x[:, np.newaxis] * x[::9], parts[0] < 2**42
    return table, x * x, x[3] * x[-1], x[:0] * x[0], flags * x, x * (1 - flags), x * (2 - flags)


def test_products_are_exact_in_the_ring(results):
    x, flags = FACTORS, (FACTORS % 2**43 < 2**42).astype(int).astype(object)
    expected = [x[:, np.newaxis] * x[::9], x * x, x[3] * x[-1], x[:0]]
    expected += [flags * x, x * (1 - flags), x * (2 - flags)]
    for found, own in zip(results.integers(products), expected, strict=True):
        assert found.tolist() == np.array(signed(own), object).tolist()


def _matrix_products(x, y):
    return x @ y, y.T @ x[::2].T, x[:1] @ y[:, :1], x[:, :1] @ y[:1], x[:0] @ y, x[:, :0] @ y[:0]


@case(*map(limbs, MATRICES))
def matrix_products(left, right):
    fractions = whole(left, 40) @ whole(right, 40)
    x, y = whole(left).as_factor(), whole(right).as_factor()
    return fractions, *_matrix_products(x, y), x.times(y, ring.upper_matmul)


def test_matrix_products_are_exact_in_the_ring(results):
    fractions, *found = results.integers(matrix_products)
    expected = *_matrix_products(*MATRICES), np.triu(np.dot(*MATRICES))
    for own, wanted in zip(found, expected, strict=True):
        assert_array_equal(own, signed(wanted), strict=True)
    assert np.abs(fractions - signed(expected[0])).max() <= (results.engine == "cheetah")


@case(limbs(IN_RANGE))
def every_shift(parts):
    x = whole(parts)
    multiples = [(x.scaled(-bits).rounded(0) * 2 ** (bits - 1)) for bits in (2, 41, 64)]
    exact = [own.scaled(1 - k).rounded(0) for own, k in zip(multiples, (2, 41, 64), strict=True)]
    odd = [x[index].scaled(-7).rounded(0) for index in (5, np.s_[:0], np.s_[:6, np.newaxis])]
    return stack([x.scaled(-k).rounded(0) for k in range(1, 65)]), *multiples, *exact, *odd


def test_truncation_by_every_shift_is_within_a_unit_and_exact_when_it_can_be(results):
    shifted, *rest, one, none, column = results.integers(every_shift)
    for bits, found in enumerate(shifted, 1):
        assert np.abs(found * 2**bits - IN_RANGE).max() < 2**bits
    for bits, multiples, found in zip((1, 40, 63), rest[:3], rest[3:], strict=True):
        assert_array_equal(found * 2**bits, multiples)
    assert (one.shape, none.shape, column.shape) == ((), (0,), (6, 1))
    assert np.abs(column[:, 0] * 2**7 - IN_RANGE[:6]).max() < 2**7


FRACTIONS = np.array([[0.0], [0.02], [0.5], [0.75], [-0.25], [3.999]]) + np.zeros(4000)


@case(FRACTIONS)
def roundings(x):
    return x.rounded(0)


def test_truncation_has_no_bias(results):
    (found,) = results(roundings)
    assert (np.abs(found - FRACTIONS) < 1).all()
    spread = np.sqrt(FRACTIONS[:, 0] % 1 * (-FRACTIONS[:, 0] % 1) / FRACTIONS.shape[1])
    assert (np.abs((found - FRACTIONS).mean(axis=1)) <= 6 * spread + 1e-3).all()


@case(limbs(MANY))
def signs(parts):
    x = whole(parts, 80)
    few = x[: len(IN_RANGE)]
    odd = few[-1] < 0, few[:0] < 0, few[:65].reshape(13, 5).T < 0, few[:0].roughly_negative()
    return few < 0, few > 0, few.roughly_negative(), x.roughly_negative(), *odd


def test_signs(results):
    below, above, *rough, one, none, table, roughly_none = results(signs)
    assert_array_equal(below, IN_RANGE < 0)
    assert_array_equal(above, IN_RANGE > 0)
    for found, values in zip(rough, (IN_RANGE, MANY), strict=True):
        certain = (values < 0) | (values >= 2**64)
        assert_array_equal(found[certain], values[certain] < 0)
        assert np.isin(found, (0, 1)).all()
    assert (one.tolist(), none.shape, roughly_none.shape) == (1, (0,), (0,))
    assert_array_equal(table, IN_RANGE[:65].reshape(13, 5).T < 0)


BATCHES = [256, 257, 4096, 4097]  # either side of each change in the tree of carries


@case(limbs(np.resize(IN_RANGE, BATCHES[-1])))
def batches_of_signs(parts):
    found = []
    for size in BATCHES:
        x = whole(parts, 80)[:size]
        found += [x < 0, x.roughly_negative()]
        x.engine.decide(FINISHED, found[-2][:1] * found[-1][:1])  # keeps the batches apart
    return found


def test_signs_in_batches_of_every_size(results):
    found = results(batches_of_signs)
    for size, exact, rough in zip(BATCHES, found[::2], found[1::2], strict=True):
        values = np.resize(IN_RANGE, size)
        certain = (values < 0) | (values >= 2**64)
        assert_array_equal(exact, values < 0)
        assert_array_equal(rough[certain], values[certain] < 0)


SHIFTS = (1, 7, 40, 63, 64)


def _from_masked(a, b, flags):
    """Products whose factors come straight from truncations and signs, or from sums of those."""
    mixed = np.concatenate([a[:9], flags[:9], 3 - 2 * b[:9], np.arange(9)])
    squares = a * a, (a - b) * (a - b), flags * flags, mixed * mixed[::-1], a[4] * b[5]
    sums = a * b, a * flags, (1 - flags) * (a + flags[0] - 5 * b), (a + b + flags + a[::-1]) * b
    tables = a[:12].reshape(3, 4) @ b[:8].reshape(4, 2), mixed.reshape(6, 6) @ a[:6].reshape(6, 1)
    return *squares, *sums, *tables, a[:, np.newaxis] * b[:3]


@case(limbs(IN_RANGE))
def masked_products(parts):
    x, found = whole(parts), []
    for first, second in zip(SHIFTS, np.roll(SHIFTS, 1).tolist(), strict=True):
        factors = x.scaled(-first).rounded(0), x[::-1].scaled(-second).rounded(0), x < 0
        found.append([*factors, *_from_masked(*factors)])
    return [stack(same) for same in zip(*found, strict=True)]


def test_products_of_truncations_and_signs_are_exact_in_the_ring(results):
    found = results.integers(masked_products)
    for k in range(len(SHIFTS)):
        expected = _from_masked(*(own[k] for own in found[:3]))
        for own, wanted in zip(found[3:], expected, strict=True):
            assert_array_equal(own[k], signed(wanted))


SMALL = both_signs(np.array([0, 1, 2**40, 2**63 + 1, 2**64, 2**86 - 1, 2**85], object))


@case(limbs(SMALL))
def small_truncations(parts):
    rounded = stack([whole(parts, bits).rounded(0, total=2.0 ** (88 - bits)) for bits in SHIFTS])
    return rounded, rounded @ rounded.T


def test_truncation_of_small_values(results):
    rounded, products = results.integers(small_truncations)
    for bits, found in zip(SHIFTS, rounded, strict=True):
        assert np.abs(found * 2**bits - SMALL).max() < 2**bits
    assert_array_equal(products, signed(rounded @ rounded.T))


@case(limbs(IN_RANGE))
def long_truncations(parts):
    x = whole(parts)
    if not isinstance(x.engine, Role):  # only the built-in engine has a second way for long arrays
        return [x.scaled(-bits).rounded(0) for bits in SHIFTS]
    x = x[np.arange(2**16 + 1) % len(x)]
    return [x.scaled(-bits).rounded(0)[-len(IN_RANGE) :] for bits in SHIFTS]


def test_truncation_of_a_long_array(results):
    values = np.resize(IN_RANGE, 2**16 + 1)[-len(IN_RANGE) :]
    values = values if results.engine == "builtin" else IN_RANGE
    for bits, found in zip(SHIFTS, results.integers(long_truncations), strict=True):
        assert np.abs(found * 2**bits - values).max() < 2**bits


@case(Input(np.arange(6.0).reshape(2, 3) % 2, 0), [[1.5, -2.25]])
def ways_out(flags, x):
    engine = x.engine
    decided, (opened,) = engine.decide(FINISHED, flags), engine.open([(MEANS, x * x - x)])
    assert decided.tolist() == [[False, True, False], [True, False, True]]
    assert opened.any() == engine.leads
    return engine.constant(decided), engine.constant(opened)


def test_all_roles_see_what_is_decided_and_only_the_leader_what_is_opened(results):
    assert [own.tolist() for own in results(ways_out)] == [[[0, 1, 0], [1, 0, 1]], [[0.75, 7.3125]]]


def test_the_clear_engine_notices_a_value_out_of_range():
    for operation in (Secret.rounded, Secret.roughly_negative):
        with pytest.raises(AssertionError, match=r"2\*\*126"):
            operation(ClearEngine().secret([1.0, -(2.0**46)], 80))
        operation(ClearEngine(checks=False).secret([1.0, -(2.0**46)], 80))


# Secrets

X, Y, PUBLIC = (grid(RANDOM.normal(size=(3, 5)) * 10) for _ in range(3))


def _expressions(x, y):
    linear = [-x, x + y[0], x - 3, 0.25 - x, PUBLIC - x, 3 * x, x * PUBLIC, x / 7, x / -3e-6]
    shaped = [x.T, x[1, ::-2], x.reshape(-1, 3), x.sum(), x.sum(axis=0), x[:0].sum(axis=0)]
    products = [x * y, (x * y) * (y * y) / 1e4, x * y + x, x @ y.T, x @ PUBLIC.T, PUBLIC.T @ x]
    mirrored = PUBLIC < x  # noqa: SIM300
    return [*linear, *shaped, *products, x < y, x > 0.5, mirrored, x < x, (x * y < 1) * y]


@case(X, Y)
def operators(x, y):
    halves = together(lambda flat: flat * flat, x[0], y[:, :2], x[:0])
    joined = concatenate([x.as_factor(), y.as_factor()], axis=1) * stack([x[0, 0], x[0, 0]])[0]
    moved = x.scaled(50), x.as_factor().scaled(-9).times(y), concatenate([x, x * y])
    return *_expressions(x, y), *halves, joined, *moved


def test_operators_are_numpy_s(results):
    expected = [*_expressions(X, Y), X[0] ** 2, Y[:, :2] ** 2, X[:0], np.hstack([X, Y]) * X[0, 0]]
    expected += [X * 2.0**50, X * Y / 512, np.vstack([X, X * Y])]
    for found, own in zip(results(operators), expected, strict=True):
        assert_allclose(found, np.asarray(own, float), rtol=4 * ULP, atol=4 * ULP, strict=True)


EXTREMES = both_signs([ULP, 2.0**-20, 1.0, 2.0**22.5 - 1])


@case(EXTREMES)
def extreme_products(x):
    return (x[:, np.newaxis] * x).rounded()


def test_products_from_the_smallest_secret_to_the_largest(results):
    expected = np.outer(grid(EXTREMES), grid(EXTREMES))
    assert_allclose(results(extreme_products)[0], expected, rtol=1e-15, atol=ULP)


def test_a_secret_cannot_steer_a_program():
    with pytest.raises(TypeError, match="cannot steer"):
        bool(ClearEngine().secret(1.0) < 2)


# Arithmetic

VALUES = grid(both_signs([0, ULP, 1e-5, 0.5 - ULP, 0.5, 0.5 + ULP, 1.5, 2.7, 1e3, 2.0**44]))
TRUTHS = (np.arange(32) >> np.arange(5)[:, np.newaxis]) % 2.0


@case(VALUES, Input(TRUTHS, 0), RANDOM.permutation(VALUES[np.abs(VALUES) < 1e4])[:15])
def piecewise(x, truths, mixed):
    return (
        arithmetic.select(x < 1, 7.0, x),
        *arithmetic.negative(x, truths - 1),
        arithmetic.ramps(x, 1 - x),
        arithmetic.magnitude(x),
        arithmetic.nearest(x),
        arithmetic.all_of(truths),
        arithmetic.ramps(x, rough=True)[0],
        arithmetic.largest(mixed.reshape(5, 3)),
    )


def test_piecewise_functions(results):
    *exact, ramp, largest = results(piecewise)
    x, mixed = VALUES, CASES[piecewise][2]
    expected = [np.where(x < 1, 7, x), x < 0, TRUTHS < 1, np.maximum([x, 1 - x], 0), np.abs(x)]
    expected += [np.floor(x + 0.5), TRUTHS.all(axis=0)]
    for found, own in zip(exact, expected, strict=True):
        assert_array_equal(found, own)
    assert_allclose(ramp, np.maximum(x, 0), rtol=0, atol=2.0**-16)
    assert_allclose(largest, mixed.reshape(5, 3).max(axis=0), rtol=0, atol=3 * 2.0**-16)


FLAT = arithmetic.FLAT
SCORES = grid(both_signs([*np.linspace(0, FLAT + 1, 101), ULP, 1e-5, FLAT + 1e-5, 1e3, 2.0**43]))
DECAYS = grid(np.linspace(0, FLAT, 97))
DIVISORS = grid([0, *np.geomspace(1e-6, 1, 25)])


@case(SCORES, DECAYS, DIVISORS)
def smooth(scores, decays, divisors):
    found = *arithmetic.logistic(scores), arithmetic.decay(decays)
    return *found, arithmetic.reciprocal(divisors, 1e-6), arithmetic.logistic(scores[:0])[0]


def test_logistic_function(results):
    probability, softplus, *_, none = results(smooth)
    assert_allclose(probability, special.expit(SCORES), rtol=0, atol=2e-7)
    distance = np.where(SCORES < 0, probability, 1 - probability)
    assert_allclose(distance, special.expit(-np.abs(SCORES)), rtol=1e-6, atol=4e-11)
    assert_allclose(softplus, np.logaddexp(0, SCORES), rtol=0, atol=1e-7)
    assert none.shape == (0,)


def test_decay_and_reciprocal(results):
    _, _, decay, reciprocal, _ = results(smooth)
    assert_allclose(decay, np.exp(-DECAYS), rtol=1e-7, atol=ULP)
    assert (np.abs(reciprocal * DIVISORS - 1)[1:] < 1e-10 + 4 * ULP / DIVISORS[1:]).all()
    assert 0 < reciprocal[0] < 1e8


# Floating point

SIZES = grid([ULP, 3 * ULP, 1e-6, 1 - ULP, 1, 2 - ULP, 3.999, 4, 1e6 / 3, 2.0**42, 2.0**43 - 1])
SIGNIFICANT = grid([0, 1, -1, 1.03125, 0.99999, -255.9, 1e-6, 12345.678])


@case([0, *SIZES], SIGNIFICANT)
def floats(x, digits):
    own, exponent = Floating.of(x), Exponent.of(x, -4, 6, step=2)
    small = own.at(np.s_[:-2]).times(own.at(8)).times(-1e-7)
    joined = Floating.joined([own.at(3), small.shifted(2)])
    rounded = Floating.plain(digits).significant(np.full(len(digits), 5.0))
    opened = x.engine.constant(open_early(Figure(MEANS, rounded, 5, hidden=False)))
    return *own, exponent.value, exponent.divide(x[:]), joined.fixed(20), own.fixed(3), opened


def test_floating_point(results):
    mantissa, exponent, even, divided, joined, capped, opened = results(floats)
    x = np.append(0, SIZES)
    assert_allclose(mantissa * 2**exponent, x, rtol=ULP)
    assert mantissa[0] == 0
    assert ((mantissa[1:] >= 1) & (mantissa[1:] <= 2)).all()
    assert_array_equal(even, ((np.frexp(np.maximum(x, ULP))[1] - 1) // 2 * 2).clip(-4, 6))
    assert_array_equal(divided, x / 2**even)
    assert_allclose(joined, np.append(x[3], -4e-7 * x[:-2] * x[8]), rtol=8 * ULP, atol=8 * ULP)
    assert_allclose(capped, mantissa * 2 ** np.minimum(exponent, 3), rtol=1e-15)
    fraction, power = np.frexp(np.abs(SIGNIFICANT))
    expected = np.sign(SIGNIFICANT) * np.ldexp(np.floor(fraction * 32 + 0.5), power - 5)
    assert_array_equal(opened, expected)


ROOTS = np.concatenate([SIZES, grid(np.linspace(1, 4, 16))])
LOGS = grid([2.0**-20, *np.linspace(1, 2, 21), 1e-3, 100, 2.0**11 - ULP])


@case([0, *ROOTS], LOGS)
def roots_and_logs(x, y):
    root = floating.inverse_sqrt(x)
    return *root.floating, root.fixed, floating.log(y, -20, 10)


def test_inverse_roots_and_logarithms(results):
    mantissa, exponent, fixed, logs = results(roots_and_logs)
    assert_allclose((mantissa * 2**exponent)[1:], ROOTS**-0.5, rtol=1e-8)
    assert_allclose(fixed[1:], ROOTS**-0.5, rtol=1e-8)
    assert 2**19 < fixed[0] < 2**23
    assert_allclose(logs, np.log(LOGS), rtol=0, atol=1e-7)


# Matrices

TABLE, WEIGHTS = grid(RANDOM.normal(size=(11, 3))), grid(RANDOM.uniform(size=(11, 1)))
ROTATION = linalg.qr(RANDOM.normal(size=(4, 4)))[0]


def symmetric(*eigenvalues):
    matrix = ROTATION * eigenvalues @ ROTATION.T
    return (matrix + matrix.T) / 2


@case(TABLE, WEIGHTS)
def sums_of_squares(table, weights):
    grams = (matrices.gram(table, *own) for own in ((), (weights,), (weights, True)))
    square = matrices.diagonal_matrix(table[0]) + table[:3]
    inners = matrices.inner(table, table), matrices.inner(table[:, 0], weights)
    return *grams, matrices.gram(table[:0], weights[:0]), matrices.diagonal(square), *inners


def test_sums_of_squares(results):
    weighted = TABLE.T @ (WEIGHTS * TABLE)
    expected = [TABLE.T @ TABLE, weighted, weighted, np.zeros((3, 3)), TABLE[0] + np.diag(TABLE)]
    expected += [np.sum(TABLE**2), TABLE[:, 0] @ WEIGHTS[:, 0]]
    errors = [1e-14, 20 * ULP, 1e-14, 0, 0, 1e-14, 1e-14]
    for found, own, error in zip(results(sums_of_squares), expected, errors, strict=True):
        assert_allclose(found, own, rtol=0, atol=error)


INVERTIBLE, SINGULAR = grid(symmetric(1 - 1e-9, 0.3, 1e-2, 1e-4)), grid(symmetric(0.9, 0.5, 0.1, 0))


@case(INVERTIBLE, SINGULAR)
def inverses(matrix, singular):
    return *matrices.inverse(matrix, 1e-4, 1e-6), matrices.inverse(singular, 1e-4, 1e-6).shortfall


def test_an_inverse_is_as_good_as_its_shortfall_says(results):
    found, shortfall, lacking = results(inverses)
    error = linalg.norm(np.eye(4) - found @ INVERTIBLE, 2)
    rounding = 100 * ULP / 1e-4
    assert error - rounding < shortfall < 4e-6
    assert lacking == pytest.approx(1, abs=1e-4)


SPREAD = [symmetric(1e3, 1, 1e-3, 1e-6), symmetric(2, 1, 0.5, 0), symmetric(1e11, 1e9, 1e7, 1e5)]


@case(*(Input(matrix, 64) for matrix in SPREAD))
def whitenings(*given):
    return [part for matrix in given for part in matrices.whitening(matrix)]


def test_whitening(results):
    found = results(whitenings)
    for matrix, factor, flat in zip(SPREAD, found[::2], found[1::2], strict=True):
        eigenvalues = linalg.eigvalsh(factor.T @ matrix @ factor + flat.T @ flat)
        assert_allclose(eigenvalues, 1, atol=0.03)
    assert [linalg.norm(flat, 2).round(1) for flat in found[1::2]] == [0, 1, 0]
    assert abs(ROTATION[:, 3] @ linalg.svd(found[3])[0][:, 0]) == pytest.approx(1)


def test_a_weighted_gram_matrix_in_chunks(monkeypatch):
    monkeypatch.setattr("unpooled.mpc.scratch.CHUNK_CELLS", 12)
    engine = ClearEngine()
    found = matrices.gram(engine.secret(TABLE), engine.secret(WEIGHTS))
    assert_allclose(ring.decode(found.share, found.bits), TABLE.T @ (WEIGHTS * TABLE), atol=1e-10)


@pytest.mark.parametrize("width", [1, 31, 70])
@pytest.mark.parametrize("least", [2.0**-4, 2.0**-14, 2.0**-28])
def test_coarse_steps_keep_equal_eigenvalues_real(width, least):
    """Rounding splits a repeated eigenvalue into complex pairs, which each later step magnifies."""
    random, engine = np.random.default_rng(width), ClearEngine()
    eigenvalues = np.resize([least, 1 - 1e-9, 0.5, 0.37, least], width)
    rotation = linalg.qr(random.normal(size=(width, width)))[0]
    matrix = grid(rotation * eigenvalues @ rotation.T)
    found, shortfall = map(numbers, matrices.inverse(engine.secret(matrix), 0.99 * least, 1e-6))
    assert abs(shortfall) < 1e-6 * width
    assert linalg.norm(np.eye(width) - matrix @ found, 2) < 1e-6 + 30 * ULP / least * width**0.5
    factor = numbers(matrices.whitening(engine.secret(matrix)).factor)
    whitened = linalg.eigvalsh(factor.T @ matrix @ factor)
    assert 0.989 < whitened.min() <= whitened.max() < 1 + 1e-4
