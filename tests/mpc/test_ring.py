"""Integers of 128 bits, against Python's."""

import random

import numpy as np
import pytest

from mpc.clear import integers
from unpooled.mpc import ring
from unpooled.mpc.builtin.groups import bit_rows, unsliced

EDGES = [sign * 2**k + d for k in (0, 32, 63, 64, 127) for d in (-1, 0, 1) for sign in (1, -1)]


def elements(values):
    content = b"".join((value % 2**128).to_bytes(16, "little") for value in values.ravel())
    return np.frombuffer(content, ring.ELEMENT).reshape(values.shape)


def drawn(*shape):
    draw = random.Random(str(shape))
    values = [draw.choice([draw.getrandbits(128), draw.choice(EDGES)]) for _ in np.ndindex(shape)]
    return np.array(values, object).reshape(shape)


def same(found, expected):
    return found.shape == np.shape(expected) and not np.any((integers(found) - expected) % 2**128)


@pytest.mark.parametrize("shapes", [((), ()), ((0,), ()), ((70, 1), (33,)), ((2, 0, 3), (3,))])
def test_elementwise_arithmetic_wraps_and_broadcasts(shapes):
    x, y = (drawn(*shape) for shape in shapes)
    assert same(ring.add(elements(x), elements(y)), x + y)
    assert same(ring.subtract(elements(x), elements(y)), x - y)
    assert same(ring.multiply(elements(x).T.T, elements(y)), x * y)


@pytest.mark.parametrize("sizes", [(1, 1, 1), (3, 129, 2), (2, 300, 5), (0, 4, 2), (2, 0, 3)])
def test_matrix_products_and_totals_of_transposed_views(sizes):
    x, y = drawn(sizes[1], sizes[0]), drawn(*sizes[1:])
    assert same(ring.matmul(elements(x).T, elements(y)), x.T.dot(y))
    assert same(ring.upper_matmul(elements(x).T, elements(y)), np.triu(x.T.dot(y)))
    assert all(same(ring.total(elements(y), axis), y.sum(axis)) for axis in (0, 1, -1))


def test_every_shift():
    x = drawn(50) % 2**128
    assert all(same(ring.shift_right(elements(x), bits), x >> bits) for bits in range(1, 65))


def test_floats_go_in_and_come_out_exactly_up_to_the_end_of_the_range():
    sizes = np.random.default_rng(0).uniform(1, 2, 127) * 2.0 ** np.arange(-40, 87)
    values = np.concatenate([sizes, -sizes, [0.0, np.nextafter(2.0**87, 0), 2.0**24, -(2.0**24)]])
    expected = np.array([round(value * 2**40) for value in values], object)
    assert same(ring.encode(values, 40), expected)
    assert same(np.array([ring.encode(float(value), 40) for value in values]), expected)
    assert (ring.decode(elements(expected), 40) == expected / 2**40).all()


@pytest.mark.parametrize("value", [2.0**87, -(2.0**88), np.inf, np.nan])
def test_a_float_beyond_the_range_is_refused(value):
    for given in (value, np.array([1.0, value])):
        with pytest.raises(OverflowError):
            ring.encode(given, 40)


@pytest.mark.parametrize("count", [0, 1, 64, 65, 200])
def test_bit_slices(count):
    words = np.random.default_rng(count).integers(0, 2**64, count, np.uint64)
    rows = bit_rows(words)
    assert all((unsliced(rows[k], count) == (words >> k) & 1).all() for k in range(64))
