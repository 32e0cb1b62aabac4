"""Small trees of keys, of which the chooser learns every leaf but the one that its digit names.

These are the correlated trees of Guo and others (Half-Tree, Eurocrypt 2023). A node x has the
children H(x) and x + H(x), so each level adds up to the sender's offset. A tree takes one transfer
for each level: the first gives its two top nodes, and each other the sum of one side of its level.
"""

import numpy as np

from unpooled.arrays import Indices
from unpooled.mpc import ring
from unpooled.mpc.oblivious import kernels
from unpooled.mpc.oblivious.extension import Bits
from unpooled.mpc.oblivious.link import Link
from unpooled.mpc.ring import Words


def grow(link: Link, keys: Words, numbers: Indices) -> tuple[Words, Words]:
    """Return each tree's leaves, and what its chooser must be sent.

    `keys` has a row of the sender's keys for each tree, and `numbers` has the first's number.
    """
    trees, depth, _ = keys.shape
    offset, sent = link.extension.offset, np.empty((depth - 1, trees, 2), ring.WORD)
    # The key of choice 0 is node 1, so that a choice gives the node that it does not name.
    top = keys[:, 0].copy()
    kernels.add_offset(top, np.ones(trees, np.uint8), offset)
    nodes = kernels.both_keys(top, offset)
    for level in range(1, depth):
        nodes, sums = kernels.next_level(nodes, link.as_sender(nodes, numbers + level))
        sent[level - 1] = sums ^ keys[:, level]
    return nodes, sent


def regrow(link: Link, chosen: Words, numbers: Indices, digits: Bits, received: Words) -> Words:
    """Return the peer's leaves. For the one that a digit names, the sum of the others stands in.

    Since that holds on every level, each level adds up to 0 here, and both its sides have one sum.
    """
    nodes = np.repeat(chosen[:, :1], 2, axis=1)
    for level in range(1, chosen.shape[1]):
        nodes, sums = kernels.next_level(nodes, link.as_chooser(nodes, numbers + level))
        kernels.correct_children(nodes, digits, sums ^ chosen[:, level] ^ received[level - 1])
    return nodes
