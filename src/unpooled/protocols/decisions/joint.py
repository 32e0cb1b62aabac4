"""Taking a decision from sums over all parties' rows.

Who sends what: each party adds up its own rows. Under `mpc` it hands in shares of those sums, and
the engine takes the decision. Under `basic` they go into a masked sum, and the first party takes
it. Either way, all are told the decision.

Who learns what: under `mpc`, only the decision. Under `basic`, the first party learns the sums.

Assumes: as for `protocols.secure` and `protocols.masked_sum`.
"""

from collections.abc import Mapping
from typing import Any, TypeVar

import numpy as np

from unpooled.arrays import Floats
from unpooled.mpc.engine import Engine
from unpooled.mpc.job import Inputs, Program
from unpooled.mpc.shares import Input
from unpooled.protocols.decisions.arithmetic import Arithmetic, Numbers, SecureArithmetic
from unpooled.protocols.masked_sum import gather_integers
from unpooled.protocols.party import Party
from unpooled.protocols.secure import securely

T = TypeVar("T")
Sums = Mapping[str, Numbers]

BITS = 30  # after the point, of a row's weight or gradient. Sums are exact, in any order.


class Step(Program, frozen=True, kw_only=True):
    def decide(self, arithmetic: Arithmetic, sums: Sums) -> object:
        raise NotImplementedError

    def run(self, engine: Engine, inputs: Inputs) -> object:
        first, *others = inputs
        sums = {name: sum((own[name] for own in others), first[name]) for name in first}
        return self.decide(SecureArithmetic(engine), sums)


def in_secret(party: Party[Any]) -> bool:
    return party.study.privacy.uses_engine and bool(party.others)


async def jointly(
    party: Party[Any], step: Step, own: Mapping[str, Input], kind: type[T], about: str
) -> T:
    """`about` names what is in `own`."""
    if in_secret(party):
        return await securely(party, step, own, kind, f"secret shares of {about}")
    scope, decided = party.next_round(), None
    flat = np.concatenate([np.ldexp(values, bits).ravel() for values, bits in own.values()])
    total = await gather_integers(scope, "sums", lambda: np.rint(flat).astype(np.int64), about)
    if total is not None:
        parts = np.split(total, np.cumsum([values.size for values, _ in own.values()])[:-1])
        sums = {
            name: part.reshape(values.shape) * 2.0**-bits
            for (name, (values, bits)), part in zip(own.items(), parts, strict=True)
        }
        decided = step.decide(Arithmetic(), sums)
    return await scope.announce("decision", kind, decided, f"what follows from {about}")  # type: ignore[arg-type]


class Ratios(Step, frozen=True, kw_only=True):
    """The values of leaves. Each row of `above` is divided by `below`."""

    exact: bool = False

    def decide(self, arithmetic: Arithmetic, sums: Sums) -> Floats:
        return arithmetic.ratios("leaves", sums["above"], sums["below"], self.exact)


async def joint_ratios(
    party: Party[Any], above: Floats, below: Floats, about: str, exact: bool = False
) -> Floats:
    own = {"above": Input(above, BITS), "below": Input(below, BITS)}
    return await jointly(party, Ratios(exact=exact), own, np.ndarray, about)


def whole(counts: Any) -> Input:
    return Input(np.asarray(counts, np.float64), 0)
