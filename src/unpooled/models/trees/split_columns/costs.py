"""What trees on split columns will cost, and how large their table may be."""

from typing import NamedTuple

from unpooled.errors import BeyondEngine
from unpooled.models.trees.forecast import Work, in_words, nodes_to_split, work_on_sums
from unpooled.models.trees.options import TreeStudy
from unpooled.text import counted

MOST_ROWS = 1_000_000
_MOST_CELLS = 2**29  # of the table of zeros and ones, which takes 32 bytes for each
_MOST_MEMBERS = 2**25  # rows times the leaves of one round
_MOST_C45_MEMBERS = 3e8  # rows times the nodes to split
_CELL_BYTES, _MEMBER_BYTES, _GRADIENT_BYTES = 20, 36, 700  # from the role that sends most
_PAIR_TERM_BYTES, _PAIR_GRADIENT_BYTES = 40, 30_000
_SECONDS_A_TERM = 3e-9  # of a product with the table


class Sizes(NamedTuple):
    rows: int
    bins: int  # of all columns together
    classes: int


def check_sizes(study: TreeStudy, sizes: Sizes) -> None:
    rows, bins, classes = sizes
    shared = f"{rows:,} shared rows"
    if rows < 2 * study.min_count and study.checks_disclosure:
        raise BeyondEngine(
            f"There are only {counted(rows, 'shared row')} to train on, and the disclosure check "
            f"needs {2 * study.min_count:,}. Find more rows, or lower --min-count."
        )
    if rows > MOST_ROWS or rows * bins > _MOST_CELLS:
        most = min(MOST_ROWS, _MOST_CELLS // bins)
        raise BeyondEngine(
            f"There are {shared}, and with {bins:,} bins in all, trees on split columns take "
            f"{most:,}. Use a sample of the label holder's ids, fewer columns, or lower --bins."
        )
    if study.fits("trees"):
        if rows * 2**study.depth * (classes if classes > 2 else 1) > _MOST_MEMBERS:
            raise BeyondEngine(
                f"Trees of depth {study.depth} on {shared} would not fit in memory. Lower "
                "--max-depth, or use a sample of the label holder's ids."
            )
    elif rows * nodes_to_split(study, rows) > _MOST_C45_MEMBERS:
        enough = int(rows * rows / (5 * _MOST_C45_MEMBERS)) + 1
        raise BeyondEngine(
            f"On split columns each node of a tree goes through all {shared}, and this tree would "
            f"have too many nodes. Pass --min-leaf {enough} or more."
        )


def forecast(study: TreeStudy, sizes: Sizes, as_pair: bool) -> str:
    """Say how long the trees will take."""
    expected = in_words(study, work(study, sizes), as_pair)
    return f"The trees are grown now, in one secure computation. {expected}".strip()


def work(study: TreeStudy, sizes: Sizes) -> Work:
    """Add the work on the rows to that of choosing the splits."""
    rows, bins, classes = sizes
    outputs = study.trainings * study.trees * (classes if classes > 2 else 1) * study.fits("trees")
    histograms = outputs * 2 ** (study.depth - 1) if outputs else nodes_to_split(study, rows)
    members = rows * histograms * (1.5 if outputs else 1)
    terms, choosing = rows * bins * histograms, work_on_sums(study, *sizes)
    sent = rows * (bins * _CELL_BYTES + outputs * _GRADIENT_BYTES) + members * _MEMBER_BYTES
    as_pair = terms * _PAIR_TERM_BYTES + rows * outputs * _PAIR_GRADIENT_BYTES
    return Work(
        jobs=1,
        bytes=choosing.bytes + sent,
        turns=round(1.3 * choosing.turns),
        pair_bytes=choosing.pair_bytes + as_pair,
        seconds=terms * _SECONDS_A_TERM,
    )
