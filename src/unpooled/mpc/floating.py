"""Secret numbers of any size, as a mantissa and an exponent.

After Aliasgari, Blanton, Zhang and Steele, Secure computation on floating point numbers (2013). An
exponent is found by comparing with every power of two at once, which suits small arrays.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from unpooled.arrays import Floats
from unpooled.mpc.arithmetic import approximate, nearest, negative
from unpooled.mpc.secret import FRACTION_BITS, PRODUCT_BITS, Secret, concatenate, stack

HIGHEST = 42  # the exponent of the largest secret that can be normalised
FINEST_STEP, COARSEST_STEP = -36, 16  # the exponents of the steps that a number can be rounded to


class Exponent(NamedTuple):
    """A secret integer, as which of some rising candidates it reaches."""

    reaches: Secret  # with a last axis for each candidate but the first
    candidates: Floats

    @classmethod
    def of(cls, x: Secret, lowest: int, highest: int, step: float = 1) -> "Exponent":
        """Find the largest candidate for which 2**candidate <= x, or else the first."""
        candidates = np.arange(lowest, highest + min(step, 1), step, dtype=np.float64)
        x = x.unbounded.widened(-lowest)
        powers = x.engine.constant(2.0 ** candidates[1:], x.bits)
        return cls(1 - (x[..., np.newaxis] < powers), candidates)

    @classmethod
    def roughly_of(cls, x: Secret, lowest: int, highest: int, step: int) -> "Exponent":
        """Do as `of` does at half the cost, for x under 2**40. It may take x as 2**-22 smaller."""
        candidates = np.arange(lowest, highest + 1, step, dtype=np.float64)
        leads = x.unbounded[..., np.newaxis] - 2.0 ** candidates[1:]
        return cls(1 - leads.scaled(6).roughly_negative(), candidates)

    @property
    def value(self) -> Secret:
        return self.look_up(self.candidates)

    def look_up(self, table: Floats) -> Secret:
        """Select this exponent's entry from a public table that has one for each candidate."""
        return (self.reaches * np.diff(table)).sum(axis=-1) + float(table[0])

    def power(self, multiple: float) -> Secret:
        """Return 2**(multiple * exponent) to seven digits, on which all machines agree."""
        return self.look_up((2.0 ** (multiple * self.candidates)).astype(np.float32).astype(float))

    def halved(self) -> "Exponent":
        return Exponent(self.reaches, self.candidates / 2)

    @property
    def inverse_power(self) -> Secret:
        """2**-exponent, exactly. It has as many fraction bits as the highest candidate."""
        highest = int(self.candidates[-1])
        return self.look_up(2.0 ** (highest - self.candidates)).scaled(-highest)

    def divide(self, x: Secret) -> Secret:
        """Return x / 2**exponent, exactly."""
        return x.times(self.inverse_power)


class Floating(NamedTuple):
    """mantissa * 2**exponent. A mantissa is near 1 in size, unless a method says otherwise."""

    mantissa: Secret
    exponent: Secret

    @classmethod
    def of(cls, x: Secret) -> "Floating":
        """Split x >= 0 into an exponent and a mantissa, which is from 1 up to 2, or 0."""
        x = x.rounded(PRODUCT_BITS)
        exponent = Exponent.of(x, -x.bits, HIGHEST)
        return cls(exponent.divide(x).rounded(), exponent.value)

    @classmethod
    def plain(cls, x: Secret) -> "Floating":
        """Wrap x as a mantissa with the exponent 0, whatever its size."""
        return cls(x, x.engine.constant(np.zeros(x.shape), 0))

    @classmethod
    def joined(cls, parts: Sequence["Floating"]) -> "Floating":
        """Concatenate the parts into one flat array."""
        mantissas = [part.mantissa.rounded(PRODUCT_BITS) for part in parts]
        exponents = [part.exponent for part in parts]
        return cls(
            *(concatenate([x.reshape(-1) for x in arrays]) for arrays in (mantissas, exponents))
        )

    def at(self, index: Any) -> "Floating":
        return Floating(self.mantissa[index], self.exponent[index])

    def shifted(self, exponent: Secret | int) -> "Floating":
        return Floating(self.mantissa, self.exponent + exponent)

    def times(self, other: "Floating | float") -> "Floating":
        if isinstance(other, Floating):
            return Floating(self.mantissa * other.mantissa, self.exponent + other.exponent)
        mantissa, exponent = math.frexp(other)
        return Floating(self.mantissa * (2 * mantissa), self.exponent + (exponent - 1))

    def fixed(self, highest: int) -> Secret:
        """Convert to fixed point. An exponent above `highest` counts as `highest`."""
        candidates = np.arange(-FRACTION_BITS - 1.0, highest + 1)
        reaches = self.exponent[..., np.newaxis] > candidates[:-1]
        powers = np.append(0.0, 2.0 ** candidates[1:])
        return self.mantissa * Exponent(reaches, candidates).look_up(powers)

    def in_steps(self, squared_steps: Secret) -> "Floating":
        """Round each mantissa, of up to 2**28 in size, to a whole number of steps.

        Its step is the largest power of two whose square is at most the one that is given.
        """
        step = Exponent.of(squared_steps, 2 * FINEST_STEP, 2 * COARSEST_STEP, step=2).halved()
        return Floating(nearest(step.divide(self.mantissa.rounded())), self.exponent + step.value)

    def significant(self, bits: Floats) -> "Floating":
        """Round to a whole mantissa of so many bits, which shows nothing but the rounded value.

        The mantissa may be of any size and sign.
        """
        sign = 1 - 2 * (self.mantissa < 0)
        size, least = Floating.of(sign * self.mantissa), 2.0 ** (bits - 1)
        digits = nearest(unrounded := size.mantissa * least)
        zero, fits = negative(unrounded - (least - 0.5), unrounded - (2 * least - 0.5))
        carried = 1 - fits
        exponent = self.exponent + size.exponent + carried - (bits - 1)
        rounded = (1 - zero) * stack([sign * (digits - carried * least), exponent])
        return Floating(rounded[0], rounded[1])


class InverseRoot(NamedTuple):
    mantissa: Secret  # from 1/2 to 1
    half: Exponent  # half that of the argument

    @property
    def fixed(self) -> Secret:
        return self.mantissa * self.half.look_up(2.0**-self.half.candidates)

    @property
    def floating(self) -> Floating:
        return Floating(self.mantissa, -self.half.value)

    def at(self, index: Any) -> "InverseRoot":
        return InverseRoot(
            self.mantissa[index], self.half._replace(reaches=self.half.reaches[index])
        )


def inverse_sqrt(x: Secret) -> InverseRoot:
    """Return 1 / sqrt(x) to a relative error of 1e-11. For an x under 2**-40 it is about 2**20."""
    x = x.rounded(PRODUCT_BITS)
    exponent = Exponent.of(x, -FRACTION_BITS, HIGHEST, step=2)
    mantissa = exponent.divide(x).rounded()
    guess = approximate(mantissa, 1, 4, _inverse_sqrt)[0].rounded()
    for _ in range(2):  # Newton's steps
        factors = (guess * stack([guess, mantissa])).rounded()
        guess = (3 * guess - factors[0] * factors[1]).scaled(-1).rounded()
    return InverseRoot(guess, exponent.halved())


def log(x: Secret, lowest: int, highest: int) -> Secret:
    """Return log(x) to within 1e-7, for x from 2**lowest up to 2**(highest + 1)."""
    exponent = Exponent.of(x := x.rounded(), lowest, highest)
    return approximate(exponent.divide(x), 1, 2, np.log)[0] + exponent.value * math.log(2)


def _inverse_sqrt(x: Floats) -> Floats:
    return np.asarray(x**-0.5)
