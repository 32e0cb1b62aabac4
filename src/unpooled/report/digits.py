"""Estimates and p-values, to the digits that a paper gives them."""

import math

from unpooled.evidence import Estimate

_LARGEST, _SMALLEST = 1e7, 1e-6  # beyond which a figure is written with an exponent
_LARGEST_LOGARITHM = 700.0  # whose exponential a float holds


def p_value(value: float) -> str:
    """Write a p-value to two digits.

    >>> [p_value(value) for value in (0.0004, 0.00312, 0.5, 0.998)]
    ['<0.001', '0.0031', '0.50', '>0.99']
    """
    return "<0.001" if value < 0.001 else ">0.99" if value > 0.99 else f"{value:#.2g}"


def effect_digits(effect: Estimate) -> tuple[str, str]:
    """Write the ratio if there is one, or else the estimate, and then its interval."""
    return interval_digits(effect.estimate, effect.low, effect.high, effect.ratio is not None)


def interval_digits(value: float, low: float, high: float, as_ratio: bool) -> tuple[str, str]:
    """Write a value and its interval, or their exponentials, to two digits of its width.

    A ratio has at least two digits of its own, and two decimals if it is under 10.

    >>> interval_digits(-0.3594, -0.5809, -0.1379, as_ratio=True)
    ('0.70', '0.56 to 0.87')
    >>> interval_digits(0.02634, 0.01475, 0.03792, as_ratio=True)
    ('1.027', '1.015 to 1.039')
    >>> interval_digits(-1.0, -6.0, 4.0, as_ratio=True)
    ('0.37', '0.0025 to 54.6')
    >>> interval_digits(1234.56, 1100.2, 1368.9, as_ratio=False)
    ('1,235', '1,100 to 1,369')
    """
    ends = [value, low, high]
    if as_ratio:
        ends = [math.exp(end) if end < _LARGEST_LOGARITHM else math.inf for end in ends]
    places = _places(ends[2] - ends[1] or abs(ends[0]))

    def written(end: float) -> str:
        if as_ratio and not _SMALLEST < end < _LARGEST:
            return f"{end:.2g}"
        least = max(_places(end), 2 if end < 10 else 1 if end < 100 else 0) if as_ratio else 0
        return f"{end:z,.{max(places, least)}f}"

    middle, first, last = map(written, ends)
    return middle, f"{first} to {last}"


def _places(size: float) -> int:
    """Count the decimals that show two digits of this size. No size at all gets two."""
    if not size > 0:
        return 2
    return min(max(1 - math.floor(math.log10(min(size, _LARGEST))), 0), 15)
