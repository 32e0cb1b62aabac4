"""Trained trees: predicting with them, and checking those that come from a file."""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import msgspec
import numpy as np

from unpooled.arrays import Floats, Indices
from unpooled.arrays.storage import MEMORY, Storage
from unpooled.arrays.threads import shared
from unpooled.errors import InputError
from unpooled.models.expression import RAREST, Forest, Node, Tree
from unpooled.models.predictor import Bars, Branch, ModelRecord, Predictor, ResultTable
from unpooled.models.trees import rules
from unpooled.models.trees.binning import kernels
from unpooled.models.trees.options import MAX_COLUMNS, MAX_DEPTH
from unpooled.schema.encode import Warn
from unpooled.schema.ordinal import columns_of, ordinal
from unpooled.schema.types import Block, Category, Number, Term
from unpooled.study.base import Study
from unpooled.tables.table import Matrix, Table


class TreePredictor(Predictor, frozen=True, kw_only=True):
    """A model that predicts with trees.

    It is one tree whose leaves hold each class's probability; or, with a `start` for each output,
    boosted trees that take the outputs in turn.
    """

    trees: tuple[Tree, ...]
    start: tuple[float, ...] = ()

    @property
    def outputs(self) -> int:
        """How many outputs boosted trees have, or 0 for one tree of probabilities."""
        return len(self.start)

    def scores(self, table: Table | Matrix, study: Study, warn: Warn) -> Floats:
        return self.scores_of(ordinal(table, self.schema, warn))

    def scores_of(self, values: Floats, storage: Storage = MEMORY) -> Floats:
        sums = storage.array((len(values), len(self.start) or len(self.schema.label.classes)))
        add_leaves(self.trees, values, sums, storage, self.start)
        if self.start:
            return sums
        np.log(np.maximum(sums, RAREST, out=sums), out=sums)
        return np.diff(sums) if sums.shape[1] == 2 else sums

    def tables(self, model: ModelRecord) -> list[ResultTable]:
        table = rules.importance_table if self.start else rules.rule_table
        return [table(self, model.naming)]

    def figures(self, model: ModelRecord) -> dict[str, Any]:
        leaves = sum(node.column is None for tree in self.trees for node in tree)
        figures = {
            "trees": len(self.trees),
            "leaves": leaves,
            "importances": rules.importances(self),
        }
        return figures if self.start else figures | {"rules": rules.as_json(self)}

    def bars(self, model: ModelRecord) -> Bars | None:
        return rules.importance_bars(self, model.naming)

    def outline(self, model: ModelRecord) -> list[Branch]:
        return [] if self.start else rules.outline(self, model.naming)

    def graph(self) -> Forest:
        return Forest(self.trees, self.start)

    def reordered(self, order: Indices) -> Self:
        def moved(node: Node) -> Node:
            value = (
                [-score for score in node.value] if self.start else [node.value[k] for k in order]
            )
            return msgspec.structs.replace(node, value=tuple(value))

        if len(self.start) > 1:
            rounds = range(0, len(self.trees), len(order))
            trees = tuple(self.trees[first + k] for first in rounds for k in order)
            return msgspec.structs.replace(
                self, trees=trees, start=tuple(self.start[k] for k in order)
            )
        trees = tuple(tuple(moved(n) if n.value else n for n in tree) for tree in self.trees)
        return msgspec.structs.replace(
            self, trees=trees, start=tuple(-score for score in self.start)
        )

    def stored(self) -> dict[str, Any]:
        self._check()
        return super().stored()

    @classmethod
    def load(cls, content: Mapping[str, Any]) -> Self:
        kind: Any = TreeShapes if "holder" in content else cls
        loaded: Self = msgspec.convert(content, kind)
        loaded._check()
        return loaded

    def _check(self) -> None:
        """Raise ValueError if a tree is unsound, since the compiled loop trusts its indices."""
        features, classes = self.schema.features, len(self.schema.label.classes)
        odd = (
            isinstance(feature, Term)
            or (isinstance(feature, Category) and not (feature.missing and feature.other))
            or (
                isinstance(feature, Block)
                and not (len(features) == 1 and 0 < feature.width <= MAX_COLUMNS)
            )
            for feature in features
        )
        if not features or any(odd) or self.schema.sources or self.schema.offset:
            raise ValueError("its columns are not those of a tree")
        outputs = classes if classes > 2 else 1
        whole = self.outputs == outputs and self.trees and not len(self.trees) % outputs
        if not (whole if self.outputs else classes > 1 and len(self.trees) == 1):
            raise ValueError("its trees do not match its classes")
        if not all(map(math.isfinite, self.start)):
            raise ValueError("it holds numbers that are not finite")
        columns = columns_of(self.schema)
        for number, tree in enumerate(self.trees, 1):
            if fault := _fault(tree, columns, 0 if self.outputs else classes, self._is_leaf):
                raise ValueError(f"tree {number} {fault}")

    def _is_leaf(self, value: tuple[float, ...]) -> bool:
        """Tell whether a leaf of this model can have this value."""
        if self.start:
            return len(value) == 1
        is_chances = min(value, default=0) >= 0 and abs(sum(value) - 1) < 1e-6
        return is_chances and len(value) == len(self.schema.label.classes)


class TreeShapes(TreePredictor, frozen=True, kw_only=True):
    """Trees on split columns, as a party has them that does not hold the label: with no values."""

    holder: str  # of the label, and so of the leaves
    boosted: int  # the number of outputs

    @property
    def outputs(self) -> int:
        return self.boosted

    def scores(self, table: Table | Matrix, study: Study, warn: Warn) -> Floats:
        raise self._lacks_leaves()

    def graph(self) -> Forest:
        raise self._lacks_leaves()

    def tables(self, model: ModelRecord) -> list[ResultTable]:
        legend = f"Only {self.holder}, which holds the label, has the values of the leaves."
        rows = [(model.naming.label(name), count) for name, count in self._splits()]
        return [ResultTable("Splits by column", ["column", "splits"], rows, legend)]

    def figures(self, model: ModelRecord) -> dict[str, Any]:
        leaves = sum(node.column is None for tree in self.trees for node in tree)
        found = {"trees": len(self.trees), "leaves": leaves, "importances": {}}
        return found | {"splits": dict(self._splits())}

    def bars(self, model: ModelRecord) -> Bars | None:
        return None

    def outline(self, model: ModelRecord) -> list[Branch]:
        return []

    def reordered(self, order: Indices) -> Self:
        return self

    def _splits(self) -> list[tuple[str, int]]:
        places = (node.column for tree in self.trees for node in tree if node.column is not None)
        return Counter(self.schema.columns[place].name for place in places).most_common()

    def _is_leaf(self, value: tuple[float, ...]) -> bool:
        return not value

    def _lacks_leaves(self) -> InputError:
        return InputError(
            f"This copy of the model predicts nothing: only {self.holder}, which holds the label, "
            "has the values of its leaves. Keep it for scoring with --vertical --score."
        )


def _fault(
    tree: Tree,
    columns: list[Number | Category],
    classes: int,
    is_leaf: Callable[[tuple[float, ...]], bool],
) -> str | None:
    """Say what is wrong with a tree, if anything.

    `classes` is 0 for a boosted tree. Nodes must come in the order of their parents.
    """
    depths = [0]
    for place, node in enumerate(tree):
        if place >= len(depths):
            return "has a node that no branch leads to"
        if not all(map(math.isfinite, (*node.value, node.threshold or 0.0))):
            return "holds a number that is not finite"
        if node.column is None:
            if node.children or not is_leaf(node.value):
                return "has a leaf without a fitting value"
            continue
        count, first = len(node.children), len(depths)
        if node.children != tuple(range(first, first + count)) or first + count > len(tree):
            return "has a branch that leads to the wrong node"
        if node.value or not 0 <= node.column < len(columns):
            return "splits on a column that the model does not have"
        if isinstance(column := columns[node.column], Category):
            fits = len(node.routes) == len(column.keys) + 1 and {*node.routes} <= {*range(count)}
        else:
            fits = count == 2 and not node.routes and not (classes and node.threshold is None)
        if not fits or (not classes and count != 2):
            return "has a split whose branches do not fit its column"
        shares = [tree[child].share for child in node.children]
        if not (min(shares) >= 0 and abs(sum(shares) - 1) < 1e-6 and (classes or 0 in shares)):
            return "has a split whose shares do not add up to 1"
        depths += [depths[place] + 1] * count
    if not tree or depths[-1] > MAX_DEPTH:
        return f"is empty, or deeper than {MAX_DEPTH}"
    return None


def add_leaves(
    trees: Sequence[Tree],
    values: Floats,
    sums: Floats,
    storage: Storage,
    start: Sequence[float] = (),
) -> None:
    """Add to `sums`, by row and output, any `start` and the leaves that the rows reach."""
    nodes = [node for tree in trees for node in tree]
    sizes = [len(tree) for tree in trees]
    roots, width = np.cumsum(sizes) - sizes, max(len(node.value) for node in nodes)
    routed = np.array([len(node.routes) for node in nodes])
    forest = (
        roots,
        np.arange(len(trees)) % (sums.shape[1] if width == 1 else 1),
        np.array([-1 if node.column is None else node.column for node in nodes]),
        np.array([np.inf if node.threshold is None else node.threshold for node in nodes]),
        np.repeat(roots, sizes) + [min(node.children, default=0) for node in nodes],
        np.array([route for node in nodes for route in node.routes], np.int64),
        np.where(routed, np.cumsum(routed) - routed, -1),
        np.array([len(node.children) for node in nodes]),
        np.array([node.share for node in nodes]),
        np.array([node.value or (0.0,) * width for node in nodes]),
    )
    for piece in storage.pieces(*values.shape):
        part, out = values[piece], sums[piece]
        out += start or 0.0

        def predict(first: int, stop: int, part: Floats = part, out: Floats = out) -> None:
            kernels().predict(part[first:stop], forest, out[first:stop])

        shared(predict, len(part), 8 * len(part) * len(trees))
