"""Tournaments with large heats pick what NumPy's argmax does, ties included."""

import numpy as np
import pytest

from mpc.clear import ClearEngine, numbers
from unpooled.protocols.decisions.segments import Segments
from unpooled.protocols.decisions.tournament import by_fraction, by_key, winners

LENGTHS = [[1], [2], [3, 1, 9], [10, 11], [700], [5] * 900 + [255]]
KINDS = pytest.mark.parametrize("kind", ["floats", "secrets"])


def winning_places(kind, runs, fields, overtakes):
    fields = np.stack([*fields, np.broadcast_to(runs.places, fields[0].shape)]).astype(float)
    if kind == "floats":
        return winners(runs, fields, overtakes)[-1]
    return numbers(winners(runs, ClearEngine().secret(fields), overtakes)[-1])


def first_largest(runs, scores):
    return np.stack([part.argmax(-1) for part in np.split(scores, runs.starts[1:], -1)], -1)


@KINDS
@pytest.mark.parametrize("lengths", LENGTHS, ids=lambda lengths: str(sum(lengths)))
@pytest.mark.parametrize("base", [0, -(2.0**12)])
def test_keys_that_differ_by_one_step(kind, lengths, base):
    runs = Segments(lengths)
    keys = base + np.random.default_rng(0).integers(-9, 9, (2, sum(lengths))) * 2.0**-40
    found = winning_places(kind, runs, [keys], by_key(40))
    np.testing.assert_array_equal(found, first_largest(runs, keys))


@KINDS
@pytest.mark.parametrize("lengths", LENGTHS, ids=lambda lengths: str(sum(lengths)))
def test_fractions_with_ties(kind, lengths):
    runs = Segments(lengths)
    above, below = np.random.default_rng(1).integers([[0], [1]], 15, (2, sum(lengths))) / 4
    found = winning_places(kind, runs, [above, below], by_fraction)
    np.testing.assert_array_equal(found, first_largest(runs, above / below))


@KINDS
def test_a_handicap_gives_a_near_tie_to_the_first(kind):
    runs, keys = Segments([200]), 0.5 + np.arange(200) * 2.0**-36
    assert winning_places(kind, runs, [keys], by_key(40, 2.0**-26)) == 0
