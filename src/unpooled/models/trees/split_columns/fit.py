"""One party's part in fitting trees on split columns.

Who sends what: each party tells the others its thresholds, which come from its own whole table, and
hands in the digits of its bins. The label's holder hands in the labels, and afterwards tells the
others the trees' shapes.

Who learns what: the label's holder gets the model. The others get no leaf's value, with which they
could rank the labels of the rows that they know.

Assumes: as for `protocols.secure`.
"""

from typing import Any

import msgspec
import numpy as np

from unpooled.arrays import Floats
from unpooled.evidence import Evidence, Search, Training
from unpooled.models.expression import Node, Tree
from unpooled.models.family import Family, FittedModel
from unpooled.models.split_columns import conclude, part_of_scores
from unpooled.models.trees.binning import Bins, find_bins
from unpooled.models.trees.boosting.learner import Boosted, check_size, given_class_weights
from unpooled.models.trees.examples import Examples, for_trees
from unpooled.models.trees.fit import advice_on, training_of
from unpooled.models.trees.options import TreeStudy
from unpooled.models.trees.predictor import TreePredictor, TreeShapes
from unpooled.models.trees.split_columns import costs
from unpooled.models.trees.split_columns.forest import Columns, ForestPart, rebinned, shape_of
from unpooled.models.trees.split_columns.table import digit_inputs
from unpooled.models.trees.split_columns.training import GrowTrees
from unpooled.mpc.shares import Input, RowInput
from unpooled.privacy.releases import SplitColumns
from unpooled.protocols.decisions.joint import BITS
from unpooled.protocols.link import malformed, run_alone
from unpooled.protocols.party import Party, party_alone
from unpooled.protocols.secure import securely_for
from unpooled.protocols.split_columns import Joined, SharedRows, join_columns
from unpooled.protocols.split_scores import Part
from unpooled.protocols.traffic import allow
from unpooled.schema.encode import Warn
from unpooled.schema.keyed import KeyedTable
from unpooled.schema.ordinal import ordinal
from unpooled.schema.targets import labels_of
from unpooled.schema.types import Category, Schema

_FARTHEST = 2.0**20  # units from the mean; a label beyond that pulls its score no less


class _Cuts(msgspec.Struct, frozen=True):
    """What a party tells of one of its columns."""

    thresholds: list[float]
    has_gaps: bool  # whether `min_count` rows lack it


class _Shapes(msgspec.Struct, frozen=True):
    """What the label's holder tells of the model."""

    trees: list[Tree]
    outputs: int
    training: Training
    search: Search | None


async def fit_split_columns(
    party: Party[TreeStudy], keyed: KeyedTable, family: Family[TreeStudy]
) -> FittedModel:
    joined = await join_columns(party, keyed, holder_leads=True)
    joined = joined._replace(schema=for_trees(joined.schema))
    values = _own_values(party, joined, joined.training, party.listener.warn)
    bins, gaps = await _agree_on_bins(party, joined, values)
    predictor, shapes = await _train(party, joined, values, bins, gaps)
    advice = advice_on(party.study, predictor) if party.name == joined.holder else ()
    fitted = FittedModel(predictor, shapes.training, Evidence(search=shapes.search), advice)
    return await conclude(party, joined, fitted, family, is_private=True)


@part_of_scores.register
def _part_of_scores(
    predictor: TreePredictor, party: Party[Any], joined: Joined, rows: SharedRows, warn: Warn
) -> Part:
    """Return this party's inputs to the scores. Its bins are those that the trees tell apart."""
    used: list[set[float]] = [set() for _ in joined.schema.features]
    for node in (node for tree in predictor.trees for node in tree):
        if node.column is not None and node.threshold is not None:
            used[node.column].add(node.threshold)
    bins = _bins_of(joined.schema, [sorted(own) for own in used])
    columns, is_holder = _columns(party, joined, bins), party.name == joined.holder
    digits = _digits(party, joined, _own_values(party, joined, rows, warn), bins)
    trees = [rebinned(tree, bins, columns.bins) for tree in predictor.trees]
    classes = len(joined.schema.label.classes)
    start = np.zeros((rows.table.n_rows, classes if classes > 2 else 1))
    if is_holder and predictor.start:
        start += predictor.start
    return Part(
        start, rows.matched, ForestPart(columns, trees, predictor.outputs, digits, is_holder)
    )


async def _train(
    party: Party[TreeStudy],
    joined: Joined,
    values: Floats,
    bins: Bins,
    gaps: list[bool],
) -> tuple[TreePredictor, _Shapes]:
    study, schema, (local, size, matched) = party.study, joined.schema, joined.training
    _check_costs(party, schema, bins, size)
    columns, inputs = _columns(party, joined, bins), _digits(party, joined, values, bins)
    weights, centre, unit = given_class_weights(study, schema), 0.0, 1.0
    if party.name == joined.holder:
        labels = labels_of(local, schema.label, joined.own_study, party.listener.warn)
        centre, unit = _label_scale(study, labels) if study.regresses else (centre, unit)
        inputs["labels"] = _label_input((labels - centre) / unit, len(schema.label.classes))
    listed = None if weights is None else weights.tolist()
    program = GrowTrees(study=study, columns=columns, gaps=gaps, class_weights=listed)
    about = "secret shares of this party's bins, and of any labels"
    grown = await securely_for(party, joined.holder, program, inputs, Boosted, about, matched)
    if grown is None:
        shapes = await party.latest.receive(joined.holder, "shapes", _Shapes)
        predictor: TreePredictor = TreeShapes(
            schema=schema, trees=tuple(shapes.trees), holder=joined.holder, boosted=shapes.outputs
        )
        try:
            predictor.stored()
        except ValueError:
            raise malformed(joined.holder) from None
        return predictor, shapes
    trees = [_scaled(rebinned(tree, columns.bins, bins), unit) for tree in grown.trees]
    start, search = tuple(centre + unit * score for score in grown.start), grown.search
    if search:
        search = msgspec.structs.replace(search, scores=tuple(unit**2 * x for x in search.scores))
    shapes = _Shapes(
        list(map(shape_of, trees)), len(start), training_of(study, grown, size), search
    )
    party.latest.send(party.others, "shapes", shapes, "the trees, without their leaves' values")
    return TreePredictor(schema=schema, trees=tuple(trees), start=start), shapes


def _check_costs(party: Party[TreeStudy], schema: Schema, bins: Bins, rows: int) -> None:
    study, sizes = party.study, costs.Sizes(rows, bins.width, len(schema.label.classes))
    costs.check_sizes(study, sizes)
    if study.fits("trees"):
        check_size(party, schema, bins, rows)
    allow(party, costs.work(study, sizes).pair_bytes)
    if party.leads or not party.shares_a_terminal:
        party.listener.note(costs.forecast(study, sizes, party.computes_as_pair))


async def _agree_on_bins(
    party: Party[TreeStudy], joined: Joined, values: Floats
) -> tuple[Bins, list[bool]]:
    """Return the bins of all columns, and whether each has gaps."""
    own, scope = joined.owners.part_of(joined.schema, party.name)[0], party.next_round()

    def find() -> SplitColumns[list[_Cuts]]:
        if not own.features:
            return SplitColumns([])
        alone = party_alone(party.study)
        bins = run_alone(find_bins(alone, own, Examples(values, np.zeros(len(values)))))
        gaps = (np.isnan(values).sum(axis=0) >= party.study.min_count).tolist()
        return SplitColumns(list(map(_Cuts, (cuts.tolist() for cuts in bins.thresholds), gaps)))

    about = "this party's thresholds, and which of its columns have gaps"
    told = await scope.exchange(
        "bins", list[_Cuts], scope.release("bins", list[_Cuts], find) or [], about
    )
    owners = [joined.owners.of(feature) for feature in joined.schema.features]
    for name, theirs in zip(party.names, told, strict=True):
        if len(theirs) != owners.count(name):
            raise malformed(name)
    by_party = dict(zip(party.names, map(iter, told), strict=True))
    cuts = [next(by_party[owner]) for owner in owners]
    return _bins_of(joined.schema, [c.thresholds for c in cuts]), [c.has_gaps for c in cuts]


def _bins_of(schema: Schema, thresholds: list[list[float]]) -> Bins:
    """Return bins with these thresholds for the numbers."""
    return Bins(
        [
            np.arange(0.5, len(column.keys)) if isinstance(column, Category) else np.array(cuts)
            for column, cuts in zip(schema.features, thresholds, strict=True)
        ],
        np.array([isinstance(column, Category) for column in schema.features]),
    )


def _columns(party: Party[Any], joined: Joined, bins: Bins) -> Columns:
    owners = [party.names.index(joined.owners.of(feature)) for feature in joined.schema.features]
    return Columns(bins.counts.tolist(), bins.categorical.tolist(), owners)


def _own_values(party: Party[Any], joined: Joined, rows: SharedRows, warn: Warn) -> Floats:
    own = joined.owners.part_of(joined.schema, party.name)[0]
    return (
        ordinal(rows.table.table, own, warn) if own.features else np.empty((rows.table.n_rows, 0))
    )


def _digits(party: Party[Any], joined: Joined, values: Floats, bins: Bins) -> dict[str, Input]:
    is_own = [joined.owners.of(feature) == party.name for feature in joined.schema.features]
    own = Bins([bins.thresholds[k] for k in np.flatnonzero(is_own)], bins.categorical[is_own])
    if not any(is_own):
        return {"digits": RowInput(values, 0)}
    return digit_inputs(own.coded(Examples(values, np.zeros(len(values)))), own)


def _label_scale(study: TreeStudy, labels: Floats) -> tuple[float, float]:
    """Return the labels' centre, and the unit at which their residuals are cut off.

    Under the disclosure check it is the k-th largest distance from the centre, to two digits.
    Otherwise no residual reaches it.
    """
    if study.checks_disclosure:
        ordered, k = np.sort(labels), study.min_count
        centre = float(labels.clip(ordered[k - 1], ordered[-k]).mean())
        size = float(np.sort(np.abs(labels - centre))[-k])
    else:
        centre, size = float(labels.mean()), 2 * float(np.ptp(labels))
    return centre, float(f"{size or 1.0:.2g}")


def _label_input(labels: Floats, classes: int) -> Input:
    if classes:
        return RowInput(1.0 * (labels[:, np.newaxis] == np.arange(classes)), 0)
    return RowInput(labels.clip(-_FARTHEST, _FARTHEST)[:, np.newaxis], BITS)


def _scaled(tree: Tree, unit: float) -> Tree:
    def scaled(node: Node) -> Node:
        return msgspec.structs.replace(node, value=tuple(unit * value for value in node.value))

    return tuple(map(scaled, tree))
