"""What a helper sees of trees. It holds no table, but each split steers the job that it deals for.

It is shown the number of the column and of the bin. It is told neither names nor thresholds.
"""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

from unpooled.arrays import Indices
from unpooled.audit.attempt import Allowance
from unpooled.audit.results.claims import Found, NotTried, Statement
from unpooled.audit.results.run import Seen, Watched
from unpooled.models.trees.boosting.splitting import BestSplits
from unpooled.models.trees.c45.splitting import ChooseSplits
from unpooled.models.trees.openings import SPLITS
from unpooled.models.trees.predictor import TreePredictor


def from_helper(seen: Seen, allowance: Allowance) -> Found:
    if not isinstance(predictor := seen.model.predictor, TreePredictor):
        return
    if seen.model.study.vertical:
        yield NotTried("on split columns the helper is shown every split, as its consent says")
        return
    earlier = Counter[tuple[int, int, int]]()
    for split in _splits_seen(seen):
        earlier[split] += 1
        number, depth, column = split
        about = f"column of split {earlier.total()}, in round {number + 1} at depth {depth + 1}"
        yield Statement(about, column, 0, _is_kept(predictor, split, earlier[split]))


def _splits_seen(seen: Seen) -> Iterator[tuple[int, int, int]]:
    """Yield the round, depth and column of each split. Each job grows one depth."""
    number, depth, first_slots = 0, 0, list[int]()
    for job in seen.watched:
        if isinstance(program := job.program, BestSplits):
            ends, chosen = np.cumsum(np.add(program.counts, 1)), _chosen(job)
            columns = np.searchsorted(ends, program.candidates()[0][chosen], "right")
        elif isinstance(program, ChooseSplits):
            first_slots = first_slots or program.first_slots  # the root tests every column
            columns = np.searchsorted(first_slots, np.take(program.first_slots, _chosen(job)))
        else:
            number, depth = number + bool(depth), 0
            continue
        yield from ((number, depth, column) for column in columns.tolist())
        depth += 1


def _chosen(job: Watched) -> Indices:
    """Read the place of each node's choice. It comes as binary digits, with 0 for none."""
    bits = next(bits for opening, bits in job.decisions if opening == SPLITS)
    chosen = bits @ 2 ** np.arange(bits.shape[-1])
    return np.asarray(chosen[chosen > 0] - 1)


def _is_kept(predictor: TreePredictor, split: tuple[int, int, int], times: int) -> Any:
    """Mark a split against the model. One that pruning or `--patience` took out does not count."""
    (number, depth, column), outputs = split, len(predictor.start) or 1
    columns = []
    for tree in predictor.trees[number * outputs : (number + 1) * outputs]:
        nodes = [tree[0]]
        for _ in range(depth):
            nodes = [tree[child] for node in nodes for child in node.children]
        columns += [node.column for node in nodes]
    wrong = -1 if predictor.start and columns else None
    return lambda truth: column if columns.count(column) >= times else wrong
