"""C4.5: grow, prune, and give the leaves their values.

Who sends what, who learns what, and what is assumed: see `decisions.joint`.
"""

import numpy as np

from unpooled.models.expression import Node, Tree
from unpooled.models.trees.binning import Bins
from unpooled.models.trees.c45.grower import Grower, Grown
from unpooled.models.trees.c45.leaves import ABOUT, leaf_values
from unpooled.models.trees.c45.pruning import Prune
from unpooled.models.trees.options import TreeStudy
from unpooled.mpc.shares import Input
from unpooled.protocols.decisions.few_rows import Groups
from unpooled.protocols.decisions.joint import BITS, is_checked, jointly
from unpooled.protocols.party import Party


async def learn_tree(party: Party[TreeStudy], grower: Grower, bins: Bins, rows: int) -> Tree:
    await grower.grow(rows)
    nodes, weights = grower.nodes, grower.class_weights
    step = Prune(
        parents=[node.parent for node in nodes],
        depths=[node.depth for node in nodes],
        confidence=party.study.confidence,
        checked=is_checked(party),
    )
    terms, behind = {"nodes": Input(weights, BITS)}, {"nodes": Groups(weights.sum(axis=0))}
    kept = await jointly(party, step, terms, list[bool], ABOUT, behind)
    tree, sources = _pruned(nodes, kept, bins)
    values = iter((await leaf_values(party, tree, weights[:, sources])).tolist())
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
