"""A party's own choice of held-out rows and of folds. Nothing is sent.

Under dp each row draws its lot alone, from the operating system. A seeded shuffle would let one
more row move every other, which the accounting does not allow for.
"""

import numpy as np

from unpooled.arrays import Flags, Floats, Indices
from unpooled.data.folds import folds_of, held_out
from unpooled.learners.online import system_uniform
from unpooled.protocols.party import Party


def choose_holdout(party: Party, rows: int) -> Flags:
    study = party.study
    if not study.holdout:
        return np.zeros(rows, bool)
    if study.privacy == "dp":
        return _lots(party, "holdout", rows) < study.holdout
    return held_out(rows, study.holdout, study.seed)


def choose_folds(party: Party, rows: int) -> Indices:
    study = party.study
    assert study.cv is not None
    if study.privacy == "dp":
        return (_lots(party, "fold-lots", rows) * study.cv).astype(np.intp)
    return folds_of(rows, study.cv, study.seed)


def _lots(party: Party, tag: str, rows: int) -> Floats:
    return party.link.record(tag, np.ndarray, lambda: system_uniform(rows))
