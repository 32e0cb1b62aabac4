"""Taking a decision from sums over all parties' rows.

Who sends what: each party adds up its own rows. Under `mpc` it hands in shares of those sums, and
the engine takes the decision. Under `basic` they go into a masked sum, and the first party takes
it. Either way, all are told the decision.

Who learns what: under `mpc`, only the decision. Under `basic`, the first party learns the sums.

Assumes: as for `protocols.secure` and `protocols.masked_sum`.
"""

from collections.abc import Mapping
from typing import Any, TypeVar, cast

import numpy as np

from unpooled.mpc.engine import Engine
from unpooled.mpc.exit import Findings, release_early, release_in_clear
from unpooled.mpc.job import Inputs, Program
from unpooled.mpc.shares import Input
from unpooled.protocols.decisions.few_rows import (
    Cuts,
    Groups,
    corrections,
    outside_corrections,
    without_few,
)
from unpooled.protocols.decisions.within_job import WithinJob
from unpooled.protocols.masked_sum import gather_integers
from unpooled.protocols.party import Party
from unpooled.protocols.secure import securely
from unpooled.stats.numbers import Numbers

T = TypeVar("T")
Sums = Mapping[str, Numbers]

BITS = 30  # after the point, of a row's weight or gradient. Sums are exact, in any order.


class Step(Program, frozen=True, kw_only=True):
    """A decision that rests on sums alone. It is written once, for secrets and for floats."""

    def decide(self, sums: Sums) -> Findings:
        """Work out what follows from the sums over all parties."""
        raise NotImplementedError

    def compute(self, engine: Engine, inputs: Inputs) -> Findings:
        return self.decide(without_few(summed(inputs)))


def summed(inputs: Inputs) -> Sums:
    """Add up each input over the parties."""
    first, *others = inputs
    return {name: sum((party[name] for party in others), first[name]) for name in first}


def in_secret(party: Party[Any]) -> bool:
    """Tell whether the engine takes this party's decisions. A party that is alone needs none."""
    return isinstance(party, WithinJob) or (party.study.privacy.uses_engine and bool(party.others))


def is_checked(party: Party[Any]) -> bool:
    """Tell whether the disclosure check applies to this party's decisions."""
    return in_secret(party) and party.study.checks_disclosure


async def jointly(
    party: Party[Any],
    step: Step,
    terms: Mapping[str, Input],
    kind: type[T],
    about: str,
    behind: Mapping[str, Groups | Cuts] | None = None,
) -> T:
    """Add up all parties' `terms`, and return the step's decision. `about` names the terms.

    Under the disclosure check, a few outside rows do not count in the terms whose rows are given
    in `behind`; see `few_rows`.
    """
    if isinstance(party, WithinJob):
        secrets = party.secrets(terms)
        if behind and is_checked(party):
            secrets |= outside_corrections(secrets, behind, party.study.min_count)
        return cast(T, release_early(party.engine, step.decide(without_few(secrets))))
    if behind and is_checked(party):
        terms = {**terms, **corrections(terms, behind, party.study.min_count, party.leads)}
    if in_secret(party):
        return await securely(party, step, terms, kind, f"secret shares of {about}")
    scope, decided = party.next_round(), None
    flat = np.concatenate([np.ldexp(values, bits).ravel() for values, bits in terms.values()])
    total = await gather_integers(scope, "sums", lambda: np.rint(flat).astype(np.int64), about)
    if total is not None:
        parts = np.split(total, np.cumsum([values.size for values, _ in terms.values()])[:-1])
        sums = {
            name: part.reshape(values.shape) * 2.0**-bits
            for (name, (values, bits)), part in zip(terms.items(), parts, strict=True)
        }
        decided = release_in_clear(step.decide(sums))
    return await scope.announce("decision", kind, decided, f"what follows from {about}")  # type: ignore[arg-type]


def whole(counts: Any) -> Input:
    """Return whole numbers as an input."""
    return Input(np.asarray(counts, np.float64), 0)
