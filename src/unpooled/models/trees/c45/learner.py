"""One party's part in C4.5: grow, prune, and give the leaves their values.

Who sends what, who learns what, and what is assumed: see `decisions.joint`.
"""

import numpy as np

from unpooled.models.expression import Node, Tree
from unpooled.models.trees.binning import Bins
from unpooled.models.trees.c45.grower import Grower, Grown
from unpooled.models.trees.c45.pruning import Prune
from unpooled.models.trees.examples import Examples
from unpooled.models.trees.options import TreeStudy
from unpooled.models.trees.ratios import joint_ratios
from unpooled.mpc.shares import Input
from unpooled.protocols.decisions.joint import BITS, in_secret, jointly
from unpooled.protocols.party import Party


async def learn_tree(
    party: Party[TreeStudy], examples: Examples, bins: Bins, classes: int, rows: int
) -> Tree:
    grower = Grower(party, examples, bins, classes)
    await grower.grow(rows)
    nodes, weights = grower.nodes, grower.class_weights
    step = Prune(
        parents=[node.parent for node in nodes],
        depths=[node.depth for node in nodes],
        confidence=party.study.confidence,
    )
    about = "the weight of each class at the tree's nodes"
    kept = await jointly(party, step, {"nodes": Input(weights, BITS)}, list[bool], about)
    tree, sources = _pruned(nodes, kept, bins)
    valued = weights[:, sources]
    found = await joint_ratios(party, valued, valued.sum(axis=0), about, not in_secret(party))
    values = iter((found / found.sum(axis=0)).T.tolist())
    return tuple(
        node if node.column is not None else Node(share=node.share, value=tuple(next(values)))
        for node in tree
    )


def _pruned(nodes: list[Grown], kept: list[bool], bins: Bins) -> tuple[list[Node], list[int]]:
    """Return the pruned tree, and for each leaf the grown node whose value it takes.

    A node's branches that have too few rows become one leaf, which predicts as that node.
    """
    order, tree, sources = [0], [], []
    for place in order:
        node = nodes[place]
        if not kept[place]:
            tree.append(Node(share=node.share))
            sources.append(place if node.share else node.parent)
            continue
        children, routes, threshold = list(node.children), np.zeros(0, int), None
        if bins.categorical[node.column]:
            large = np.array([nodes[child].share > 0 for child in children])
            routes = np.where(large, np.cumsum(large) - 1, large.sum())
            children = [children[k] for k in (*np.flatnonzero(large), *np.flatnonzero(~large)[:1])]
        else:
            threshold = float(bins.thresholds[node.column][node.cut])
        tree.append(
            Node(
                share=node.share,
                column=node.column,
                threshold=threshold,
                routes=tuple(routes.tolist()),
                children=tuple(range(len(order), len(order) + len(children))),
            )
        )
        order += children
    return tree, sources
