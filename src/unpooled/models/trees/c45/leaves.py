"""The class probabilities of the pruned tree's leaves."""

import numpy as np

from unpooled.arrays import Floats
from unpooled.models.expression import RAREST, Node
from unpooled.models.trees.openings import LEAVES
from unpooled.models.trees.options import TreeStudy
from unpooled.models.trees.ratios import Ratios, joint_ratios, share_figure
from unpooled.mpc.exit import Findings
from unpooled.mpc.shares import Input
from unpooled.protocols.decisions.few_rows import Groups
from unpooled.protocols.decisions.joint import BITS, Step, Sums, in_secret, is_checked, jointly
from unpooled.protocols.party import Party
from unpooled.stats.numbers import Numbers, inverse, times_inverse

ABOUT = "the weight of each class at the tree's nodes"


class CoarseClasses(Step, frozen=True, kw_only=True):
    min_count: int

    def decide(self, sums: Sums) -> Findings:
        classes = sums["classes"]
        rows = classes.sum(axis=0)
        inverses = inverse(np.stack([rows, rows + 1]))  # a leaf with no rows needs a step too
        shares = times_inverse(classes, inverses[0])
        return Findings.of(share_figure(LEAVES, shares, inverses[1], self.min_count))


async def leaf_values(party: Party[TreeStudy], tree: list[Node], weights: Numbers) -> Floats:
    """Return the probabilities by leaf and class, from the weights by class and leaf.

    A leaf with no share of the rows comes with its parent's weights. Under the disclosure check
    those are not used, since the parent less its other leaves would be that leaf's few rows.
    """
    if not is_checked(party):
        exact = Ratios(exact=not in_secret(party))
        found = await joint_ratios(party, exact, weights, weights.sum(axis=0), ABOUT)
        return np.asarray((found / found.sum(axis=0).clip(min=RAREST)).T)
    leaves = np.flatnonzero([node.column is None for node in tree])
    weights = weights * np.array([tree[leaf].share > 0 for leaf in leaves])
    step, terms = CoarseClasses(min_count=party.study.min_count), {"classes": Input(weights, BITS)}
    behind = {"classes": Groups(weights.sum(axis=0))}
    values = np.zeros((len(tree), len(weights)))
    values[leaves] = (await jointly(party, step, terms, np.ndarray, ABOUT, behind)).T
    return _filled(tree, values)[leaves]


def _filled(tree: list[Node], values: Floats) -> Floats:
    """Scale each node's values to add up to 1, and give one with none the mean of its siblings."""
    for place, node in reversed(list(enumerate(tree))):
        for child in node.children:
            values[place] += tree[child].share * values[child]
        values[place] /= values[place].sum() or 1.0
    if not values[0].any():
        values[0] = 1 / values.shape[1]
    for place, node in enumerate(tree):
        values[[child for child in node.children if not values[child].any()]] = values[place]
    return values
