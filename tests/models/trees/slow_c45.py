"""C4.5 on one table, as in Quinlan's book and Weka's J48 -S, with no thought for speed."""

import math
from dataclasses import dataclass, field
from statistics import NormalDist

import numpy as np
import pandas as pd

SMALL = 1e-6


def entropy(weights):
    shares = weights[weights > SMALL] / weights.sum()
    return -float(shares @ np.log2(shares))


@dataclass
class Test:
    column: str
    branches: np.ndarray  # each row's, or -1 where it lacks the value
    count: int
    gain: float
    ratio: float


@dataclass
class Node:
    classes: np.ndarray
    test: Test | None = None
    children: list = field(default_factory=list)
    reach: np.ndarray | None = None  # each training row's weight here

    def errors(self):
        own = self.classes.sum() - self.classes.max()
        return sum(child.errors() for child in self.children) if self.children else own


@dataclass
class SlowC45:
    frame: pd.DataFrame
    labels: np.ndarray  # class codes
    min_leaf: int = 5
    confidence: float = 0.25

    def probabilities(self):
        """Of the training rows."""
        root, found = self.prune(self.grow(np.ones(len(self.labels)))), 0.0
        pending, self.leaves = [root], 0
        while pending:
            pending += (node := pending.pop()).children
            if not node.children and node.classes.sum() > 0:
                found = found + np.outer(node.reach, node.classes / node.classes.sum())
        return found

    def weigh(self, weights):
        return np.bincount(self.labels, weights, self.labels.max() + 1)

    def grow(self, weights):
        node = Node(self.weigh(weights), reach=weights)
        total = weights.sum()
        if total < 2 * self.min_leaf - SMALL or node.classes.max() > total - SMALL:
            return node
        if not (eligible := self.eligible(weights)):
            return node
        for test in eligible:
            if test.ratio > (node.test.ratio if node.test else 0.0) + SMALL:
                node.test = test
        for part in self.divided(node.test, weights) if node.test else ():
            node.children.append(self.grow(part))
        return node

    def divided(self, test, weights):
        known = weights[test.branches >= 0].sum()
        for branch in range(test.count):
            share = weights[test.branches == branch].sum() / known
            yield weights * np.where(test.branches < 0, share, test.branches == branch)

    def eligible(self, weights):
        tests = [own for name in self.frame if (own := self.test(name, weights))]
        average = np.mean([test.gain for test in tests]) if tests else 0
        return [test for test in tests if test.gain >= average - 1e-3]

    def test(self, name, weights):
        column = self.frame[name]
        if not pd.api.types.is_numeric_dtype(column):
            codes, levels = pd.factorize(column, sort=True)
            sizes = np.bincount(codes[codes >= 0], weights[codes >= 0], len(levels))
            enough = np.sum(sizes >= self.min_leaf - SMALL) > 1
            return self.scored(name, codes, len(levels), weights) if enough else None
        values = column.to_numpy(float)
        known = weights[~np.isnan(values)].sum()
        fewest = max(self.min_leaf, min(0.1 * known / (self.labels.max() + 1), 25))
        best, possible = None, 0
        for cut in np.unique(values[(weights > 0) & ~np.isnan(values)])[:-1]:
            left = weights[values <= cut].sum()
            if min(left, known - left) >= fewest - SMALL:
                possible += 1
                sides = np.where(np.isnan(values), -1, values > cut)
                own = self.scored(name, sides, 2, weights)
                best = own if own.gain > (best.gain if best else 0.0) + SMALL else best
        if best is None or (gain := best.gain - math.log2(possible) / weights.sum()) < SMALL:
            return None
        return Test(name, best.branches, 2, gain, best.ratio * gain / best.gain)

    def scored(self, name, branches, count, weights):
        parts = np.array([self.weigh(weights * (branches == k)) for k in range(count)])
        sizes, total = parts.sum(axis=1), weights.sum()
        after = sum(size * entropy(part) for size, part in zip(sizes, parts, strict=True) if size)
        gain = (sizes.sum() * entropy(parts.sum(axis=0)) - after) / total
        information = entropy(np.append(sizes, total - sizes.sum()))
        return Test(name, branches, count, gain, gain / information if information else 0.0)

    def prune(self, node):
        self.collapse(node)
        self.expected(node)
        return node

    def collapse(self, node):
        if node.errors() >= node.classes.sum() - node.classes.max() - 1e-3:
            node.children = []
        for child in node.children:
            self.collapse(child)

    def expected(self, node):
        rows = node.classes.sum()
        wrong = rows - node.classes.max()
        as_leaf = wrong + self.extra(rows, wrong) if rows > SMALL else 0.0
        as_tree = sum(map(self.expected, node.children)) if node.children else np.inf
        if as_leaf <= as_tree + 0.1 + SMALL:
            node.children = []
        return as_tree if node.children else as_leaf

    def extra(self, rows, wrong):
        if wrong < 1:
            base = rows * (1 - self.confidence ** (1 / rows))
            return base + wrong * (self.extra(rows, 1) - base)
        if wrong + 0.5 >= rows:
            return max(rows - wrong, 0)
        z, rate = NormalDist().inv_cdf(1 - self.confidence), (wrong + 0.5) / rows
        root = math.sqrt(rate / rows - rate**2 / rows + z**2 / (4 * rows**2))
        return rows * (rate + z**2 / (2 * rows) + z * root) / (1 + z**2 / rows) - wrong
