"""NumPy's functions on secrets.

Each gives a result with a range if its argument has one. An argument outside the function's domain
is noticed in secret, whether it has a range or not, and `departures` counts it.
"""

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any, NamedTuple, TypeVar

import numpy as np

from unpooled.arrays import Floats
from unpooled.mpc import arithmetic, floating
from unpooled.mpc.floating import HIGHEST, Exponent, inverse_sqrt
from unpooled.mpc.ranges import UNIT, Range
from unpooled.mpc.secret import (
    FRACTION_BITS,
    NUMPY_CALLS,
    Operand,
    Operations,
    RangeTests,
    Secret,
    aligned,
    concatenate,
    stack,
)

F = TypeVar("F", bound=Callable[..., Any])

_LEAST_DIVISOR, _LARGEST = 2.0**-24, 1e12  # the widest domain of a quotient or a logarithm
_AT_ONCE = 2**14  # comparisons, up to which an exponent is found in one batch
_LEAST_ROUGH_EXPONENT = -8
_SLACK = 2.0**-30  # by which a value may seem to have left its range


def departures(engine: Operations) -> Secret | None:
    """Count the values that have left their range since the last call. None: none can have."""
    tests, engine.range_tests = engine.range_tests, RangeTests()
    if tests.margins:
        integers = concatenate([_in_last_places(margin).reshape(-1) for margin in tests.margins])
        tests.failures.append(integers < 0)
    counts = [flags.unbounded.sum() for flags in tests.failures]
    return reduce(operator.add, counts) if counts else None


def _in_last_places(margin: Secret) -> Secret:
    """Return a margin as an integer, with room for what rounding may have taken from it."""
    return margin.scaled(margin.bits) + int(_SLACK * 2.0**margin.bits)


def answers(*names: str) -> Callable[[F], F]:
    """Make a function stand in for those of NumPy or SciPy that have these names."""

    def enter(function: F) -> F:
        NUMPY_CALLS.update(dict.fromkeys(names, function))
        return function

    return enter


def _operator(name: str, reflected: str) -> Callable[[Operand, Operand], Any]:
    def call(left: Operand, right: Operand) -> Any:
        if isinstance(left, Secret):
            return getattr(left, f"__{name}__")(right)
        return getattr(right, f"__{reflected}__")(left)

    return call


def _rearrangement(move: Callable[..., Any]) -> Callable[..., Secret]:
    def call(x: Secret, *arguments: Any, **options: Any) -> Secret:
        return x.rearranged(lambda shares: move(shares, *arguments, **options))

    return call


NUMPY_CALLS.update(
    add=_operator("add", "radd"),
    subtract=_operator("sub", "rsub"),
    multiply=_operator("mul", "rmul"),
    matmul=_operator("matmul", "rmatmul"),
    less=_operator("lt", "gt"),
    greater=_operator("gt", "lt"),
    less_equal=_operator("le", "ge"),
    greater_equal=_operator("ge", "le"),
    bitwise_and=_operator("and", "and"),
    negative=operator.neg,
    square=lambda x: x * x,
    sum=Secret.sum,
    mean=Secret.mean,
    concatenate=concatenate,
    stack=stack,
    transpose=_rearrangement(np.transpose),
    swapaxes=_rearrangement(np.swapaxes),
    broadcast_to=_rearrangement(np.broadcast_to),
    diagonal=_rearrangement(np.diagonal),
    flip=_rearrangement(np.flip),
    reshape=lambda x, shape: x.reshape(*shape),
    zeros_like=lambda x: 0 * x,
    ones_like=lambda x: 0 * x + 1,
)


def _ranged(result: Secret, argument: Secret, range: Callable[[Range], Range]) -> Secret:
    """Give a result the range that follows from its argument's, if that has one."""
    if argument.range is None:
        return result
    found = range(argument.range)
    return result.within(found.low, found.high)


# Choosing


@answers("where")
def where(flags: Secret | Floats, chosen: Operand, otherwise: Operand) -> Secret:
    secrets = [part for part in (flags, chosen, otherwise) if isinstance(part, Secret)]
    _, first, second = aligned([0 * secrets[0], chosen, otherwise], terms=2)
    result = second.unbounded + (first - second).unbounded.times(flags)
    if first.range is None or second.range is None:
        return result
    either = first.range | second.range
    return result.within(either.low, either.high)


@answers("maximum")
def maximum(left: Operand, right: Operand) -> Secret:
    first, second = aligned([left, right], terms=2)
    larger = where(first < second, second, first)
    if first.range is None or second.range is None:
        return larger
    return larger.within(max(first.range.low, second.range.low), larger.known_range.high)


@answers("minimum")
def minimum(left: Operand, right: Operand) -> Secret:
    return -maximum(-left, -right)


@answers("clip")
def clip(x: Secret, low: Operand, high: Operand) -> Secret:
    return minimum(maximum(x, low), high)


@answers("absolute")
def absolute(x: Secret) -> Secret:
    return _ranged(arithmetic.magnitude(x.unbounded), x, lambda range: Range(0.0, range.size))


@answers("all")
def all_of(flags: Secret, axis: int = 0) -> Secret:
    return arithmetic.all_of(flags.rearranged(lambda shares: np.moveaxis(shares, axis, 0)))


@answers("any")
def any_of(flags: Secret, axis: int = 0) -> Secret:
    return ~all_of(~flags, axis)


@answers("rint")
def rint(x: Secret) -> Secret:
    """Round to the nearest integer. Unlike NumPy, this rounds every half up."""
    return _ranged(arithmetic.nearest(x.unbounded), x, lambda range: range + Range(-0.5, 0.5))


# Sums


@answers("cumsum")
def cumsum(x: Secret, axis: int = 0) -> Secret:
    """Add up by doubling (Hillis and Steele, 1986), which needs no message."""
    count = x.shape[axis]
    (terms,) = aligned([x], count)
    sums, distance = terms.unbounded.rearranged(lambda shares: np.moveaxis(shares, axis, 0)), 1
    while distance < count:
        sums = concatenate([sums[:distance], sums[distance:] + sums[:-distance]])
        distance *= 2
    sums = sums.rearranged(lambda shares: np.moveaxis(shares, 0, axis))
    return _ranged(sums, terms, lambda range: range | range.times(count))


@answers("diff")
def diff(x: Secret, axis: int = -1) -> Secret:
    moved = x.rearranged(lambda shares: np.moveaxis(shares, axis, 0))
    return (moved[1:] - moved[:-1]).rearranged(lambda shares: np.moveaxis(shares, 0, axis))


# Exponentials


@answers("exp")
def exp(x: Secret) -> Secret:
    """Return exp(x), to a relative error of 1e-7 up to exp(14), and as 0 below exp(-24)."""
    floor = None if x.range is None or x.range.low >= -arithmetic.FAR else -arithmetic.FAR
    value, beyond = arithmetic.exponential(x.unbounded, floor)
    x.engine.range_tests.failures.append(beyond)
    if x.range is not None:  # as it has been tested, its products need no further test
        x.range &= Range(-arithmetic.FAR, arithmetic.STEEP + 1)
    return _ranged(
        value, x, lambda range: Range(0.0, math.ceil(math.exp(min(range.high, 14)) * 1.001))
    )


@answers("expm1")
def expm1(x: Secret) -> Secret:
    return exp(x) - 1


def logistic(x: Secret) -> tuple[Secret, Secret]:
    """Return 1 / (1 + exp(-x)) and log(1 + exp(x)), which share most of their work."""
    chance, softplus = arithmetic.logistic(x.unbounded)
    return (
        _ranged(chance.as_factor(), x, lambda range: UNIT),
        _ranged(softplus, x, lambda range: Range(0.0, max(range.high, 0.0) + 1)),
    )


def softmax(scores: Secret) -> tuple[Secret, Secret]:
    """Return the probabilities of the classes along the first axis, and minus their logarithms."""
    behind = arithmetic.largest(scores) - scores
    odds = arithmetic.decay(behind - arithmetic.ramps(behind - arithmetic.FLAT, rough=True)[0])
    total = odds.rounded().sum(axis=0)[np.newaxis]
    # The rough maximum lets the total stray a little beyond 1 and the number of classes.
    bits = (len(scores) + 1).bit_length()
    share = arithmetic.reciprocal(total.scaled(-bits), 0.99 * 2.0**-bits).scaled(-bits)
    return odds * share, behind + floating.log(total, -1, bits)


@answers("expit")
def expit(x: Secret) -> Secret:
    return logistic(x)[0]


@answers("logaddexp")
def logaddexp(left: Operand, right: Operand) -> Secret:
    first, second = aligned([left, right], terms=2)
    return first + logistic(second - first)[1]


# Quotients, logarithms and roots


class _Normalised(NamedTuple):
    """A number above 0, as a mantissa from 1 to 2 times a power of two."""

    inverse: Secret  # of the mantissa
    log: Secret  # of the whole number
    scale: Secret  # 2 to minus that power, exactly
    domain: Range


def _normalised(x: Secret) -> _Normalised:
    domain = x.bounded.known_range & Range(_LEAST_DIVISOR, _LARGEST)

    def split() -> _Normalised:
        x.checked(domain.low, domain.high)
        lowest, highest = (math.frexp(end)[1] - 1 for end in (domain.low, domain.high))
        mantissa, exponents = x.unbounded.rounded(), []
        for first, last, step in (stages := _stages(lowest, highest, x.size)):
            # A rough search leaves the mantissa only a trifle over 2, unless a candidate is tiny.
            is_rough = len(stages) > 1 and first + step >= _LEAST_ROUGH_EXPONENT
            search = Exponent.roughly_of if is_rough else Exponent.of
            exponents.append(search(mantissa, first, last, step))
            mantissa = exponents[-1].divide(mantissa).rounded()
        guess, log = _guesses(mantissa)
        logs = (exponent.value * math.log(2) for exponent in exponents)
        scales = (exponent.inverse_power for exponent in exponents)
        inverse = (guess * (2 - mantissa * guess)).as_factor()
        return _Normalised(inverse, sum(logs, log), reduce(Secret.times, scales), domain)

    found: _Normalised = x.once(("normalised", domain), split)
    return found


def _stages(lowest: int, highest: int, size: int) -> list[tuple[int, int, int]]:
    """Plan the search for an exponent: each stage's first and last candidate, and its step.

    A small array tries all at once. A large one tries three at a time, from coarse to fine.
    """
    span = max(highest - lowest, 1)
    if size * span <= _AT_ONCE or span <= 4:
        return [(lowest, lowest + span, 1)]
    steps = [4**k for k in reversed(range(math.ceil(math.log(span + 1, 4) - 1e-9)))]
    first = (lowest, lowest + span // steps[0] * steps[0], steps[0])
    return [first, *((0, 3 * step, step) for step in steps[1:])]


def _guesses(mantissa: Secret) -> Sequence[Secret]:
    both = arithmetic.approximate(mantissa, 1, 2, np.reciprocal, np.log).rounded()
    return both[0], both[1]


@answers("divide")
def divide(dividend: Operand, divisor: Operand) -> Secret:
    """Divide by a number from 2**-24 to 1e12. A narrower range makes it cheaper."""
    if not isinstance(divisor, Secret):
        assert isinstance(dividend, Secret)
        return dividend / divisor
    inverse, _, scale, domain = _normalised(divisor)
    inverses = Range(1 / domain.high, 1 / domain.low)
    has_range = divisor.range is not None and getattr(dividend, "range", True) is not None
    part = (inverse.within(0.5, 1) if has_range else inverse) * dividend
    if not has_range:
        return part.rounded().times(scale).rounded()
    given = dividend.known_range if isinstance(dividend, Secret) else Range.of(dividend)
    most = 2.0 ** (123 - FRACTION_BITS - scale.bits) / inverses.high
    part = part.rounded().checked(-most, most)
    range = (given & Range(-2 * most, 2 * most)) * inverses
    return part.times(scale).rounded().within(range.low, range.high)


def divisors(parts: Sequence[Secret], least: float) -> list[Secret]:
    """Do the work of dividing by each of these, in the messages of one.

    Their lower end is not tested: from 0 up to `least`, a quotient is only too small. `least` must
    be 2**-24 or more.
    """
    joined = concatenate([part.reshape(-1) for part in parts]).bounded
    joined = joined.within(least, max(joined.known_range.high, least))
    inverse, log, scale, domain = _normalised(joined)
    ends, prepared = np.cumsum([part.size for part in parts]), []
    for part, end in zip(parts, ends, strict=True):
        places = np.arange(end - part.size, end).reshape(part.shape)
        found = partial(_Normalised, inverse[places], log[places], scale[places], domain)
        prepared.append(part.within(domain.low, domain.high))
        prepared[-1].once(("normalised", domain), found)
    return prepared


@answers("reciprocal")
def reciprocal(x: Secret) -> Secret:
    return divide(1, x)


@answers("log")
def log(x: Secret) -> Secret:
    """Return the natural logarithm, to within 1e-7."""
    found = _normalised(x)
    low, high = (math.frexp(end)[1] * 0.7 for end in (found.domain.low, found.domain.high))
    return _ranged(found.log, x, lambda range: Range(low - 1, high + 1))


@answers("log2")
def log2(x: Secret) -> Secret:
    return log(x) / math.log(2)


@answers("log1p")
def log1p(x: Secret) -> Secret:
    return log(1 + x)


@answers("sqrt")
def sqrt(x: Secret) -> Secret:
    """Return the square root to a relative error of 1e-11, or within 1e-6 for x under 1e-12."""
    x = x.checked(0, 2.0**HIGHEST) if x.range else x
    root = x.unbounded * inverse_sqrt(x.unbounded).fixed
    return _ranged(root, x, lambda range: Range(0.0, math.sqrt(range.high) + 1))
