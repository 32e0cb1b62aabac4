import numpy as np
import pytest

from mpc.clear import ClearEngine, numbers
from unpooled.mpc.lanes import Lanes


@pytest.mark.parametrize("seed", range(6))
def test_sums_of_packed_numbers_come_apart_exactly(seed):
    random, engine = np.random.default_rng(seed), ClearEngine(seed=seed)
    rows, bits = int(random.choice([1, 7, 1023, 4096])), [0, 24, 30]
    values = [np.rint(random.uniform(-1, 1, (rows, 50)) * 2**own) / 2**own for own in bits]
    for lane in values:
        lane[:, :8] = random.choice([-1, 0, 1], 8)  # the largest sums of either sign
    lanes = Lanes(bits, rows)
    packed = lanes.packed([engine.secret(*own) for own in zip(values, bits, strict=True)])
    for found, expected in zip(lanes.unpacked(packed.sum(axis=0)), values, strict=True):
        np.testing.assert_array_equal(numbers(found), expected.sum(axis=0))
