"""Which parties can be left out of a model, without the models' differences isolating a few rows.

The joint model less one that lacks a party is about that party. Less all such differences, it is
about the parties that were never left out, of whom each can also take its own rows off. So every
party that is left out must have rows enough, and so must those that remain, from every point of
view. A model without one party then has rows enough outside each of the others, too.

Who sends what: each party hands in shares of its number of rows, and perhaps of each level's.

Who learns what: which parties are left out.

Assumes: as for `protocols.secure`.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from unpooled.arrays import Floats
from unpooled.mpc.engine import Engine
from unpooled.mpc.exit import Findings, decide
from unpooled.mpc.job import Inputs, Program
from unpooled.mpc.opened import Opening, Rule
from unpooled.mpc.secret import Secret, concatenate, stack
from unpooled.mpc.shares import Input
from unpooled.privacy.disclosure.outside import is_thin
from unpooled.protocols.agreement import AgreedTable
from unpooled.protocols.party import Party
from unpooled.protocols.secure import securely
from unpooled.schema.encode import unscaled

PARTIES_LEFT_OUT = Opening(
    "parties left out",
    "With `--leave-party-out`, whether each party has four times `--min-count` rows, and which of "
    "those parties can be left out.",
    Rule(
        "No model, and no difference between models, may rest on 1 to 2k-1 outside rows; nor, in "
        "an unpenalised regression, may a difference rest on 1 to k-1 outside rows of a level."
    ),
    steers=True,
)


class Isolation(Program, frozen=True, kw_only=True):
    candidates: tuple[int, ...]  # the parties that have rows enough, by their place
    min_count: int

    def compute(self, engine: Engine, inputs: Inputs) -> Findings:
        counts = stack([party["counts"] for party in inputs])
        each_alone = counts[list(self.candidates)][np.newaxis]
        is_unsafe = decide(PARTIES_LEFT_OUT, self._is_thin(each_alone))
        chosen = [place for place, no in zip(self.candidates, is_unsafe, strict=True) if not no]
        while chosen:
            remaining = counts[[place not in chosen for place in range(len(inputs))]]
            # The last point of view is that of a party that is left out, and holds none of them.
            views = concatenate([remaining, 0 * counts[:1]])
            if not decide(PARTIES_LEFT_OUT, self._is_thin(views[:, np.newaxis]))[0]:
                break
            chosen.pop()
        return Findings.public(chosen)

    def _is_thin(self, counts: Secret) -> Secret:
        """Judge groups of rows. The axes are the party, the group, and the rows and then levels."""
        doubled_levels = concatenate([counts[..., :1], 2 * counts[..., 1:]], axis=-1)
        return is_thin(doubled_levels, 2 * self.min_count).sum(axis=-1) > 0


async def safe_to_leave_out(
    party: Party[Any], candidates: Sequence[str], rows: int, levels: Floats
) -> list[str]:
    """Return as many of the candidates as can be left out, preferring the first."""
    places = tuple(map(party.names.index, candidates))
    program = Isolation(candidates=places, min_count=party.study.min_count)
    inputs = {"counts": Input(np.append(float(rows), levels), 0)}
    about = "secret shares of its number of rows" + (", and each level's" if len(levels) else "")
    chosen = await securely(party, program, inputs, list[int], about)
    return [name for place, name in enumerate(party.names) if place in chosen]


def level_counts(table: AgreedTable) -> Floats:
    """Count, for each encoded column, this party's rows that differ from 0 and those from 1."""
    features = unscaled(table.local.table, table.schema, lambda text: None)
    nonzero, ones = (np.ravel(flags.sum(axis=0)) for flags in (abs(features) > 0, features == 1))
    return np.concatenate([nonzero, table.local.n_rows - ones], dtype=np.float64)
