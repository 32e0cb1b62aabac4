"""Choosing the number of rounds, and the penalty, by the loss on rows that are held out.

Each loss comes with the weight and the number of its rows; see `Grower.held_out_loss`.
"""

from collections.abc import Mapping, Sequence

import msgspec
import numpy as np

from unpooled.arrays import Floats
from unpooled.evidence import Search
from unpooled.models.trees.openings import BEST_ROUND, FOLD_LOSSES
from unpooled.models.trees.options import TreeStudy
from unpooled.mpc.exit import Figure, Findings, decide_integers
from unpooled.mpc.opened import FINISHED
from unpooled.mpc.shares import Input
from unpooled.protocols.decisions.few_rows import Groups
from unpooled.protocols.decisions.joint import Step, Sums, jointly
from unpooled.protocols.decisions.segments import Segments
from unpooled.protocols.decisions.tournament import by_key, winners
from unpooled.protocols.party import Party
from unpooled.stats.numbers import Numbers, below_zero, wide_quotient

_BITS = 20  # of a sum of losses
_LARGEST_CHANGE = 2.0**25  # of one party's held-out loss; 256 of them can be added and compared
_DIGITS = 10  # binary ones, of a mean loss


class HasStalled(Step, frozen=True, kw_only=True):
    def decide(self, sums: Sums) -> Findings:
        better = below_zero(sums["changes"] + 2.0**-21).sum().reshape(1)
        return Findings.of(Figure(FINISHED, below_zero(better - 0.5)), lambda flag: bool(flag[0]))


class _Best(msgspec.Struct, frozen=True):
    candidate: int
    rounds: int
    losses: list[float]  # the least mean of each candidate


class BestCandidate(Step, frozen=True, kw_only=True):
    def decide(self, sums: Sums) -> Findings:
        """Find the least of the `losses`, by alpha and round. Of equal ones, the first wins."""
        alphas, rounds = sums["losses"].shape
        fields = np.stack([-sums["losses"].reshape(-1), np.arange(alphas * rounds)])
        each = winners(Segments([rounds] * alphas), fields, by_key(_BITS))
        (place,) = decide_integers(BEST_ROUND, winners(Segments([alphas]), each, by_key(_BITS))[1])

        def result(opened: Mapping[str, Floats]) -> _Best:
            candidate, round_ = divmod(int(place), rounds)
            return _Best(candidate, round_ + 1, opened["losses"].tolist())

        means = wide_quotient(-each[0], sums["weight"])
        return Findings({"losses": Figure(FOLD_LOSSES, means, _DIGITS)}, result)


async def has_stalled(party: Party[TreeStudy], losses: Sequence[Floats], patience: int) -> bool:
    """Tell whether none of the last rounds did better than the one before them."""
    if len(losses) <= patience:
        return False
    changes = np.subtract(losses[-patience:], losses[-patience - 1])[:, 0]
    sums = {"changes": Input(changes.clip(-_LARGEST_CHANGE, _LARGEST_CHANGE), _BITS)}
    behind = {"changes": Groups(losses[0][2:])}
    return await jointly(party, HasStalled(), sums, bool, "the loss on held-out rows", behind)


async def best_candidate(
    party: Party[TreeStudy], losses: Sequence[Numbers], unit: float
) -> tuple[Search, int]:
    """Choose an alpha and a number of rounds, from each candidate's losses by round."""
    study, sums = party.study, np.stack(losses)
    terms = {"losses": Input(sums[..., 0], _BITS), "weight": Input(sums[0, :1, 1], _BITS)}
    behind, about = dict.fromkeys(terms, Groups(sums[0, :1, 2])), "each round's loss on the folds"
    best = await jointly(party, BestCandidate(), terms, _Best, about, behind)
    metric = "neg_log_loss" if study.classifies else "neg_mean_squared_error"
    scores = tuple(-loss * unit**2 for loss in best.losses)
    return Search(study.candidates[best.candidate], metric, study.candidates, scores), best.rounds
