"""The `dp` level: every release gets discrete Gaussian noise from OpenDP, or does not leave.

Releases are integers, so their sensitivity is exact. The budget is kept as zero-concentrated
differential privacy (Bun and Steinke, 2016), where costs add, and OpenDP converts it to
(epsilon, delta). Half of delta is for that conversion, and half for naming a text that only one
row holds. OpenDP draws from the operating system and cannot be seeded.
"""

import math
from functools import cache
from statistics import NormalDist
from typing import Any, cast

import numpy as np

from unpooled.errors import InputError, PrivacyError
from unpooled.evidence import Mechanism, Spending
from unpooled.privacy.gate import Gate
from unpooled.privacy.releases import (
    ColumnNames,
    ColumnTotals,
    Cost,
    HeldOutTotals,
    LevelNames,
    Release,
    T,
    WeightedSum,
)

_MARGIN = 1 + 1e-5  # OpenDP rounds every step against us


@cache
def opendp() -> Any:
    try:
        import opendp.prelude as library
    except ImportError:
        raise InputError(
            "--privacy dp needs OpenDP, which is not installed. Run: pip install opendp"
        ) from None
    library.enable_features("contrib")
    return library


def _gaussian(sigma: float) -> Any:
    dp = opendp()
    integers = dp.vector_domain(dp.atom_domain(T="i64"))
    return dp.m.make_gaussian(integers, dp.l2_distance(T=float), scale=sigma)


def _noisy(values: list[int], sigma: float) -> list[int]:
    return list(_gaussian(sigma)(values))


def _threshold(sigma: float, texts: int, delta: float) -> int:
    """Return a noisy count that none of `texts` counts of 1 will reach, but with chance `delta`.

    That takes noise of threshold - 1, which is no likelier than a normal's being threshold - 2 or
    more (Canonne, Kamath and Steinke, 2020). OpenDP's own thresholded mechanism is not used: it
    releases a count at the threshold, but accounts only for those above it.
    """
    return 2 + math.ceil(-sigma * NormalDist().inv_cdf(delta / texts))


@cache
def _budget(epsilon: float, delta: float) -> float:
    """Return the largest rho that keeps within (epsilon, delta)."""
    dp = opendp()

    def enough(sigma: float) -> bool:
        profile = dp.c.make_zCDP_to_approxDP(_gaussian(sigma)).map(1.0)
        return bool(profile.epsilon(delta) <= epsilon)

    # Bun and Steinke's closed form is safe but loose, so the answer lies a little beyond it.
    safe = 1 / (math.sqrt(2) * (math.sqrt(epsilon - math.log(delta)) - math.sqrt(-math.log(delta))))
    sigma = dp.binary_search(
        enough, (min(safe / 100, 0.5) if epsilon < 1 else safe / 3, 1.01 * safe)
    )
    return float(_gaussian(sigma).map(1.0))


class NoiseGate(Gate):
    knows = (ColumnNames, LevelNames, ColumnTotals, HeldOutTotals, WeightedSum)

    def __init__(self, epsilon: float, delta: float) -> None:
        self._epsilon, self._delta = epsilon, delta
        self._rho = _budget(epsilon, delta / 2)
        self._spent = 0.0
        self._used: dict[str, Mechanism] = {}

    def sigma(self, cost: Cost) -> float:
        return _MARGIN * cost.sensitivity * math.sqrt(cost.times / (2 * cost.share * self._rho))

    def prepare(self, release: Release[T]) -> Release[T]:
        if isinstance(release, ColumnNames):
            return release
        if release.cost is None:
            raise PrivacyError("A release has no place in the privacy budget, so it was not sent.")
        mechanism = self._mechanism(release)
        noisy: object
        if mechanism.threshold is not None:
            exact = cast(dict[str, int], release.value)
            counts = zip(exact, _noisy(list(exact.values()), mechanism.sigma), strict=True)
            noisy = {text: n for text, n in sorted(counts) if n >= mechanism.threshold}
        else:
            whole = np.asarray(release.value).astype(np.int64)
            assert np.array_equal(whole, np.asarray(release.value))
            noisy = np.array(_noisy(whole.tolist(), mechanism.sigma), np.float64)
        return type(release)(cast(T, noisy), cost=release.cost)

    def admit(self, release: Release[T]) -> bool:
        if release.cost is not None:
            mechanism = self._mechanism(release)
            self._spent += _gaussian(mechanism.sigma).map(mechanism.sensitivity)
            if self._spent > self._rho:
                raise PrivacyError("The privacy budget is spent, so a release was not sent.")
        return True

    @property
    def unspent(self) -> float:
        """The share of the budget that is left."""
        return round(1 - self._spent / self._rho, 6)

    def spending(self) -> Spending:
        return Spending(self._epsilon, self._delta, tuple(self._used.values()))

    def _mechanism(self, release: Release[T]) -> Mechanism:
        cost = release.cost
        assert cost is not None
        if cost.purpose not in self._used:
            sigma, threshold, texts = self.sigma(cost), None, None
            if isinstance(release, LevelNames):
                assert not any(m.threshold for m in self._used.values()), "delta pays for one"
                texts = round(cost.sensitivity**2)
                threshold = _threshold(sigma, texts, self._delta / 2)
            self._used[cost.purpose] = Mechanism(
                cost.purpose, cost.sensitivity, sigma, cost.times, threshold, texts
            )
        return self._used[cost.purpose]
