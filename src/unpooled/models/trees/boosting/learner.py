"""Boosting: rounds of trees, each fitted to the gradients of those before.

The disclosure check rounds a leaf to 0 unless its rows clearly lean one way. A round in which it
does so to every leaf would repeat for ever. So the later trees are shallower, and have larger
leaves; and boosting ends when a single split changes nothing.

Who sends what: see `grower`, and for `--cv` and `--patience`, `tuning`.

Who learns what, and what is assumed: see `decisions.joint`.
"""

from collections.abc import AsyncIterator, Callable
from functools import partial
from typing import TypeAlias

import msgspec
import numpy as np

from unpooled.errors import BeyondEngine, InputError
from unpooled.evidence import Search
from unpooled.listener import Progress
from unpooled.models.expression import Tree
from unpooled.models.trees.binning import Bins
from unpooled.models.trees.boosting.grower import Grower
from unpooled.models.trees.boosting.own_rows import OwnRowsGrower
from unpooled.models.trees.boosting.start import (
    ClassSums,
    Start,
    WeightScale,
    class_start,
    mean_start,
    recentred,
    scale_weights,
)
from unpooled.models.trees.boosting.tuning import best_candidate, has_stalled
from unpooled.models.trees.examples import Census, Examples
from unpooled.models.trees.openings import SIZES
from unpooled.models.trees.options import MAX_SECURE_LEVELS, TreeStudy
from unpooled.protocols.decisions.joint import in_secret, is_checked
from unpooled.protocols.decisions.within_job import shown_to_all
from unpooled.protocols.party import Party
from unpooled.schema.folds import folds_of
from unpooled.schema.labels import class_weights
from unpooled.schema.types import Category, Schema
from unpooled.stats.numbers import Numbers
from unpooled.text import counted, quoted

_MOST_SLOTS = 2**25  # in the histograms of one depth

# From an alpha and any fold to hold out, a grower that has no tree yet.
Growers: TypeAlias = Callable[[float, int | None], Grower]


class Boosted(msgspec.Struct, frozen=True):
    start: list[float]
    unit: float  # of a label's residuals
    trees: list[Tree]
    rounds: int  # that were grown, of which the last may have been dropped
    search: Search | None


async def boost(party: Party[TreeStudy], start: Start, growers: Growers) -> Boosted:
    study, outputs = party.study, len(start.scores)
    alpha, most, search = study.alpha, study.trees, None
    if study.cv:
        losses = [await _cross_validated(party, partial(growers, own)) for own in study.candidates]
        search, most = await best_candidate(party, losses, start.unit)
        alpha = search.alpha
    grower, trees, losses = growers(alpha, None), list[Tree](), []
    async for grown in _rounds(party, grower, most):
        trees += grown
        rounds = len(trees) // outputs
        if study.patience:
            losses.append(grower.held_out_loss())
        if study.patience and await has_stalled(party, losses, study.patience):
            trees, grower = trees[: -study.patience * outputs], growers(alpha, None)
            grower.add(trees)
            break
    if study.regresses and is_checked(party):
        start = await recentred(party, grower.residuals(), start)
    return Boosted(start.scores, start.unit, trees, rounds, search)


async def _cross_validated(party: Party[TreeStudy], grower_of: Callable[[int], Grower]) -> Numbers:
    """Return the `held_out_loss` after each round, added up over the folds."""
    study, by_fold = party.study, []
    for grower in map(grower_of, range(study.cv or 0)):
        losses = [grower.held_out_loss() async for _ in _rounds(party, grower, study.trees)]
        by_fold.append(np.stack(losses)[np.arange(study.trees).clip(max=len(losses) - 1)])
    return np.stack(by_fold).sum(axis=0)


async def _rounds(party: Party[TreeStudy], grower: Grower, most: int) -> AsyncIterator[list[Tree]]:
    """Yield the trees of each round."""
    depth = party.study.depth
    for number in range(1, most + 1):
        grown, recalled = await grower.resumable(grower.grow(depth))
        party.report(Progress(number))
        if not (recalled or party.shares_a_terminal):
            party.listener.milestone("round", number, most)
        yield grown
        has_moved = any(any(node.value) for tree in grown for node in tree)
        if is_checked(party) and not shown_to_all(party, SIZES, has_moved, bool):
            depth = max(map(_depth, grown)) - 1
            if depth < 1:
                break


async def boost_own_rows(
    party: Party[TreeStudy],
    examples: Examples,
    held_out: Examples | None,
    schema: Schema,
    bins: Bins,
    census: Census,
) -> Boosted:
    study, classes, scale = party.study, len(schema.label.classes), WeightScale()
    check_size(party, schema, bins, census.rows)
    if study.weights is not None:
        weights = np.ones(len(examples.labels)) if examples.weights is None else examples.weights
        scale = await scale_weights(party, weights, census.rows)
        examples = scale.applied(examples._replace(weights=weights))
    if classes:
        sums = ClassSums.of(examples, classes)
        start = await class_start(party, sums, census.rows, given_class_weights(study, schema))
    else:
        start = await mean_start(party, examples, census.rows)
    if study.weights is not None:
        one = start.weight_of_a_row / scale.unit
        start = start._replace(weight_of_a_row=one, heaviest=scale.limit / scale.unit)
    examples = start.weighed(examples)
    watched = start.weighed(scale.applied(held_out)) if study.patience and held_out else None

    def grower(alpha: float, fold: int | None) -> Grower:
        parts = examples, watched
        if fold is not None:
            is_held = folds_of(len(examples.labels), study.cv or 1, study.seed) == fold
            parts = examples.keep(~is_held), examples.keep(is_held)
        return OwnRowsGrower(party, bins, census, start, alpha, *parts)

    return await boost(party, start, grower)


def given_class_weights(study: TreeStudy, schema: Schema) -> Numbers:
    """Return the weight that the study gives each class by name, or None if it gives none."""
    is_given = isinstance(study.class_weight, dict)
    return class_weights(study, schema.label, np.empty(0)) if is_given else None


def _depth(tree: Tree, node: int = 0) -> int:
    return max((1 + _depth(tree, child) for child in tree[node].children), default=0)


def check_size(party: Party[TreeStudy], schema: Schema, bins: Bins, rows: int) -> None:
    study, classes = party.study, len(schema.label.classes)
    for feature in schema.features if in_secret(party) else ():
        if isinstance(feature, Category) and len(feature.keys) > MAX_SECURE_LEVELS:
            raise BeyondEngine(
                f"Column {quoted(feature.name)} has {len(feature.keys):,} levels, and boosting in "
                f"secret takes {MAX_SECURE_LEVELS}. Raise --min-count, declare its "
                "commonest --levels, or --drop it."
            )
    slots = bins.width * (classes if classes > 2 else 1)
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
