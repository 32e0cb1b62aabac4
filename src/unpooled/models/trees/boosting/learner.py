"""One party's part in boosting: rounds of trees, each fitted to the gradients of those before.

The disclosure check rounds a leaf to 0 unless its rows clearly lean one way. A round in which it
does so to every leaf would repeat for ever. So the later trees are shallower, and have larger
leaves; and boosting ends when a single split changes nothing.

Who sends what: see `grower`. With `--patience`, also each round's loss on the held-out rows.

Who learns what, and what is assumed: see `decisions.joint`.
"""

from typing import NamedTuple

import numpy as np

from unpooled.arrays import Floats
from unpooled.errors import BeyondEngine, InputError
from unpooled.listener import Progress
from unpooled.models.expression import Tree
from unpooled.models.trees.binning import Bins
from unpooled.models.trees.boosting.grower import Grower
from unpooled.models.trees.boosting.start import (
    Start,
    WeightScale,
    find_start,
    recentred,
    scale_weights,
)
from unpooled.models.trees.examples import Census, Examples
from unpooled.models.trees.options import MAX_SECURE_LEVELS, TreeStudy
from unpooled.models.trees.predictor import add_leaves
from unpooled.mpc.exit import Figure, Findings
from unpooled.mpc.opened import FINISHED
from unpooled.mpc.shares import Input
from unpooled.protocols.checkpoint import checkpointed
from unpooled.protocols.decisions.few_rows import Groups
from unpooled.protocols.decisions.joint import Step, Sums, in_secret, is_checked, jointly
from unpooled.protocols.party import Party
from unpooled.schema.types import Category, Schema
from unpooled.stats.links import LOGIT
from unpooled.stats.numbers import (
    below_zero,
)
from unpooled.text import counted, quoted

_MOST_SLOTS = 2**25  # in the histograms of one depth
_LARGEST_CHANGE = 2.0**25  # of one party's held-out loss; 256 of them can be added and compared


class Boosted(NamedTuple):
    start: Start
    trees: list[Tree]
    rounds: int  # that were grown, of which the last may have been dropped


class HasStalled(Step, frozen=True, kw_only=True):
    def decide(self, sums: Sums) -> Findings:
        better = below_zero(sums["changes"] + 2.0**-21).sum().reshape(1)
        return Findings.of(Figure(FINISHED, below_zero(better - 0.5)), lambda flag: bool(flag[0]))


async def boost(
    party: Party[TreeStudy],
    examples: Examples,
    held_out: Examples | None,
    schema: Schema,
    bins: Bins,
    census: Census,
) -> Boosted:
    study, classes, scale = party.study, len(schema.label.classes), WeightScale()
    outputs = classes if classes > 2 else 1
    _check_size(party, schema, bins.width * outputs, census.rows)
    if study.weights is not None:
        weights = np.ones(len(examples.labels)) if examples.weights is None else examples.weights
        scale = await scale_weights(party, weights, census.rows)
        examples = scale.applied(examples._replace(weights=weights))
    start = await find_start(party, examples, classes, census.rows)
    grower, scores = Grower(party, examples, bins, census, outputs), _scores(examples, start)
    stopping = (
        _EarlyStopping(scale.applied(held_out), start) if study.patience and held_out else None
    )
    trees, depth = list[Tree](), study.depth
    for number in range(1, study.trees + 1):
        growing = grower.grow(scores, start.unit, depth)
        grown, recalled = await checkpointed(party, list[Tree], growing)
        if recalled:
            add_leaves(grown, examples.values, scores.T, examples.storage)
        trees += grown
        party.report(Progress(number))
        if not (recalled or party.shares_a_terminal):
            party.listener.milestone("round", number, study.trees)
        if stopping and study.patience and await stopping.has_stalled(party, grown, study.patience):
            trees, scores = trees[: -study.patience * outputs], _scores(examples, start)
            add_leaves(trees, examples.values, scores.T, examples.storage)
            break
        if is_checked(party) and not any(any(node.value) for tree in grown for node in tree):
            depth = max(map(_depth, grown)) - 1
            if depth < 1:
                break
    if study.regresses and is_checked(party):
        start = await recentred(party, examples, scores[0], start, scale)
    return Boosted(start, trees, number)


class _EarlyStopping:
    """The loss on this party's held-out rows, round by round."""

    def __init__(self, examples: Examples, start: Start) -> None:
        self._examples, self._unit, self._scores = examples, start.unit, _scores(examples, start)
        self._losses: list[float] = []

    async def has_stalled(self, party: Party[TreeStudy], grown: list[Tree], patience: int) -> bool:
        """Whether none of the last rounds did better than the one before them."""
        examples, loss = self._examples, 0.0
        add_leaves(grown, examples.values, self._scores.T, examples.storage)
        for chunk in examples.storage.chunks(len(examples.labels), 4 * len(self._scores)):
            scores, labels = self._scores[:, chunk].T, examples.labels[chunk]
            if party.study.classifies:
                losses = -LOGIT.log_inverse(scores)[range(len(labels)), labels.astype(np.intp)]
            else:
                losses = ((scores[:, 0] - labels) / self._unit) ** 2
                losses = losses.clip(max=1.0) if is_checked(party) else losses
            weights = examples.weights
            loss += float(losses.sum() if weights is None else losses @ weights[chunk])
        self._losses.append(loss)
        if len(self._losses) <= patience:
            return False
        changes = np.subtract(self._losses[-patience:], self._losses[-patience - 1])
        sums = {"changes": Input(changes.clip(-_LARGEST_CHANGE, _LARGEST_CHANGE), 20)}
        behind = {"changes": Groups(np.array([len(examples.labels)], np.float64))}
        return await jointly(party, HasStalled(), sums, bool, "the loss on held-out rows", behind)


def _depth(tree: Tree, node: int = 0) -> int:
    return max((1 + _depth(tree, child) for child in tree[node].children), default=0)


def _scores(examples: Examples, start: Start) -> Floats:
    scores = examples.storage.array((len(start.scores), len(examples.labels)))
    for chunk in examples.storage.chunks(*scores.shape[::-1]):
        scores[:, chunk] = np.array(start.scores)[:, np.newaxis]
    return scores


def check_levels(schema: Schema) -> None:
    for feature in schema.features:
        if isinstance(feature, Category) and len(feature.keys) > MAX_SECURE_LEVELS:
            raise BeyondEngine(
                f"Column {quoted(feature.name)} has {len(feature.keys):,} levels, and boosting in "
                f"secret takes {MAX_SECURE_LEVELS}. Raise --min-count, declare its "
                "commonest --levels, or --drop it."
            )


def _check_size(party: Party[TreeStudy], schema: Schema, slots: int, rows: int) -> None:
    study = party.study
    if in_secret(party):
        check_levels(schema)
    if (sums := slots * min(2 ** (study.depth - 1), rows // study.min_leaf)) > _MOST_SLOTS:
        raise InputError(
            f"The deepest level of a round would have {sums:,} bins, and the limit is "
            f"{_MOST_SLOTS:,}. Lower --max-depth or --bins, or use fewer columns."
        )
    if study.patience and rows * (share := study.holdout or 0) < study.min_count * (1 - share):
        raise InputError(
            f"--patience needs {counted(study.min_count, 'held-out row')} or more. Raise "
            "--holdout, or leave --patience out."
        )
