"""What each shared row is used for, and how many shared rows a study needs."""

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from unpooled.schema.folds import held_out
from unpooled.schema.party_table import PartyTable
from unpooled.study.base import Study

Uses: TypeAlias = NDArray[np.uint8]  # for each row, the sum of its uses

TRAINED, HELD_OUT, SCORED = USES = (1, 2, 4)
FEWEST_MATCHES = 10
_SMALLEST_SHARE = 0.02  # of the smallest party's ids


def least_matches(smallest: int, study: Study) -> int:
    """Return the fewest shared ids that are more likely meant than a chance of spelling."""
    return max(1 if study.frozen else FEWEST_MATCHES, int(np.ceil(_SMALLEST_SHARE * smallest)))


def uses_of(table: PartyTable, study: Study) -> Uses:
    """Choose the uses of the label holder's rows, which are in the order of their ids."""
    uses = np.full(table.n_rows, SCORED if study.frozen else TRAINED, np.uint8)
    if study.frozen:
        return uses
    if not study.supervised:  # a model that has no label scores the rows that it was trained on
        return uses | np.uint8(SCORED * study.joint_scoring)
    if table.label is not None:
        uses[table.label.missing()] = SCORED * (study.joint_scoring or study.gives_exact_scores)
    if study.holdout and len(labelled := np.flatnonzero(uses == TRAINED)):
        held = labelled[held_out(len(labelled), study.holdout, study.seed)]
        uses[held] = HELD_OUT + SCORED * study.gives_exact_scores
    return uses
