"""A secret as a value that both holders know, plus masks that the dealer knows.

Two secrets in this form are multiplied with no message between the holders, and sums keep the form
(Patra, Schneider, Suresh and Yalame, ABY2.0, 2021). A truncation and a sign end by opening a masked
value, so their results have the form at no cost, but with a term whose coefficient was opened too:

    secret = opened value + mask + the sum over the terms of factor * coefficient * term's mask

The dealer does not know the coefficients, so each term adds to what it must deal for a product.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import zip_longest
from typing import TypeAlias

import numpy as np

from unpooled.mpc import ring
from unpooled.mpc.ring import Ring, Shape
from unpooled.mpc.schedule import later

Arrays: TypeAlias = Sequence[Ring]

_MOST_TERMS = 3
_MOST_DEPTH = 32  # of the operations that are put off, each of which keeps its arguments in memory


class Masked:
    """Few secrets become factors, so the arrays are worked out only when they are asked for."""

    def __init__(
        self, work: Callable[[], Arrays], has_mask: bool, factors: Sequence[int] = ()
    ) -> None:
        self._work: Callable[[], Arrays] | Arrays = work
        self.has_mask, self.factors, self.depth = has_mask, tuple(factors), 0
        self.reopened: Masked | None = None  # the same secret with no terms, which takes a turn

    @property
    def arrays(self) -> Arrays:
        """At a holder, the opened value and each coefficient. At the dealer, each mask."""
        if callable(self._work):
            self._work = self._work()
        return self._work

    @property
    def plain(self) -> "Masked | None":
        return self.reopened if self.factors else self


def moved(form: Masked | None, move: Callable[[Ring], Ring]) -> Masked | None:
    def derive(old: Masked) -> Masked:
        return Masked(lambda: [later(move, x) for x in old.arrays], old.has_mask, old.factors)

    return _derived(derive, form)


def multiple(form: Masked | None, factor: int) -> Masked | None:
    def derive(old: Masked) -> Masked:
        def work() -> Arrays:
            return [later(ring.multiply, old.arrays[0], ring.integer(factor)), *old.arrays[1:]]

        return Masked(work, old.has_mask, [factor * own % 2**128 for own in old.factors])

    return _derived(derive, form)


def added(left: Masked | None, right: Masked | None, shape: Shape) -> Masked | None:
    def derive(first: Masked, second: Masked) -> Masked:
        def work() -> Arrays:
            terms, spread = [*first.arrays[1:], *second.arrays[1:]], partial(_spread, shape)
            total = later(ring.add, first.arrays[0], second.arrays[0], shape=shape)
            return [total, *(later(spread, term, shape=shape) for term in terms)]

        return Masked(work, first.has_mask or second.has_mask, first.factors + second.factors)

    return _derived(derive, left, right)


def joined(forms: Sequence[Masked | None], axis: int, holds: bool) -> Masked | None:
    """Concatenate. The parts' first terms become one, and so on, with 0 for a part that has fewer.

    A holder takes into its coefficients what each factor has beyond the common one.
    """

    def derive(*parts: Masked) -> Masked:
        terms = zip_longest(*(part.factors for part in parts), fillvalue=0)
        common = [math.gcd(*factors) or 1 for factors in terms]

        def padded(part: Masked) -> Arrays:
            first, *terms = part.arrays
            for k, factor in enumerate(part.factors):
                if factor != common[k]:
                    rest = ring.integer(factor // common[k] if holds else 1)
                    terms[k] = later(ring.multiply, terms[k], rest, shape=first.shape)
            zeros = _spread(first.shape, ring.integer(0))
            return [first, *terms, *[zeros] * (len(common) - len(terms))]

        def work() -> Arrays:
            columns = zip(*map(padded, parts), strict=True)
            return [later(lambda *x: np.concatenate(x, axis), *column) for column in columns]

        return Masked(work, any(part.has_mask for part in parts), common)

    return _derived(derive, *forms)


def _derived(derive: Callable[..., Masked], *forms: Masked | None) -> Masked | None:
    """Apply an operation to some forms, if all exist, and likewise to their plain forms."""
    given = [form for form in forms if form is not None]
    if len(given) < len(forms) or (depth := max(form.depth for form in given)) >= _MOST_DEPTH:
        return None
    result = derive(*given)
    result.depth = depth + 1
    if result.factors:
        result.reopened = _derived(derive, *(form.plain for form in given))
    return result if len(result.factors) <= _MOST_TERMS else result.reopened


def _spread(shape: Shape, values: Ring) -> Ring:
    return values if values.shape == shape else np.broadcast_to(values, shape)
