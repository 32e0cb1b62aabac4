"""Randomness that must not follow from `--seed`."""

import os

import numpy as np

from unpooled.arrays import Floats


def system_uniform(*shape: int) -> Floats:
    """Draw uniform numbers in [0, 1) straight from the operating system."""
    words = np.frombuffer(os.urandom(8 * int(np.prod(shape))), np.uint64)
    return (words >> np.uint64(11)).reshape(shape) / 2.0**53
