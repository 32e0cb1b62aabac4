"""What growing trees in secret will cost: a count of the nodes, times what one was measured at."""

import math
from typing import NamedTuple

from unpooled.models.trees.options import TreeStudy
from unpooled.protocols.traffic import SECONDS_A_BYTE
from unpooled.text import counted, duration, roughly

_SECONDS_A_JOB, _SECONDS_A_MEGABYTE = 0.15, 0.02  # for a role with a core of its own
_BOOSTED_BYTES, _C45_BYTES = 1200, 320  # for each bin of a node; in C4.5, and for each sum in it
_BOOSTED_JOB, _C45_JOB = 2e5, 1e6  # bytes that a job spends in order to save turns
_BOOSTED_TURNS, _C45_TURNS = 45, 110  # messages in turn in one job
_BOOSTED_PAIR, _C45_PAIR = 20_000, 56_000  # the bytes for a bin, of two parties alone
_PAIR_BYTES_A_JOB = 1e6
PAIR_BYTES_A_COLUMN = 1.4e7  # to find its thresholds


class Work(NamedTuple):
    jobs: int
    bytes: float  # sent by the role that sends most
    turns: int
    pair_bytes: float  # sent by each of two parties alone
    seconds: float = 0.0  # of computing that sends nothing


def forecast(study: TreeStudy, rows: int, bins: int, classes: int, as_pair: bool) -> str:
    """Say how long the trees will take. `bins` counts those of all columns together."""
    work = work_on_sums(study, rows, bins, classes)
    start = f"The trees are grown now, in about {counted(work.jobs, 'secure computation')}."
    return f"{start} {in_words(study, work, as_pair)}".strip()


def in_words(study: TreeStudy, work: Work, as_pair: bool) -> str:
    if study.engine == "spu":  # for which no prices were measured
        return ""
    megabytes = work.bytes / 1e6
    seconds = work.jobs * _SECONDS_A_JOB + megabytes * _SECONDS_A_MEGABYTE + work.seconds
    if as_pair:
        megabytes, seconds = work.pair_bytes / 1e6, work.pair_bytes * SECONDS_A_BYTE
    return (
        f"Expect about {duration(seconds)} and {max(megabytes, 1):,.0f} MB sent by each "
        f"party that computes, and {roughly(work.turns / 1000)} s more for each millisecond that a "
        "message takes. Every party must stay online."
    )


def pair_traffic(study: TreeStudy, rows: int, bins: int, classes: int) -> float:
    """Return the bytes that each of two parties alone sends to grow the trees."""
    return work_on_sums(study, rows, bins, classes).pair_bytes


def work_on_sums(study: TreeStudy, rows: int, bins: int, classes: int) -> Work:
    return (_boosting if study.fits("trees") else _c45)(study, rows, bins, classes)


def nodes_to_split(study: TreeStudy, rows: int) -> int:
    """Count one for each five times `min_leaf` rows, as C4.5 gave on public tables."""
    return int(min(max(rows // (5 * study.min_leaf), 1), 3**study.depth // 2))


def _boosting(study: TreeStudy, rows: int, bins: int, classes: int) -> Work:
    """Count a job for each depth of each round, and one for its leaves."""
    nodes = sum(min(2**depth, max(rows // (2 * study.min_leaf), 1)) for depth in range(study.depth))
    rounds = study.trees * study.trainings
    trees, jobs = rounds * (classes if classes > 2 else 1), rounds * (study.depth + 1)
    size = trees * nodes * bins
    pair_bytes = jobs * _PAIR_BYTES_A_JOB + size * _BOOSTED_PAIR
    return Work(
        jobs, jobs * _BOOSTED_JOB + size * _BOOSTED_BYTES, jobs * _BOOSTED_TURNS, pair_bytes
    )


def _c45(study: TreeStudy, rows: int, bins: int, classes: int) -> Work:
    nodes = nodes_to_split(study, rows)
    jobs = min(round(2 * math.log2(nodes)) + 1, study.depth) + 2
    size = nodes * bins * (classes + 1)
    pair_bytes = jobs * _PAIR_BYTES_A_JOB + size * _C45_PAIR
    return Work(jobs, jobs * _C45_JOB + size * _C45_BYTES, jobs * _C45_TURNS, pair_bytes)
