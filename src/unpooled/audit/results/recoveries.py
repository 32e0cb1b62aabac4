"""Every recovery from results, with what it takes the attacker to know and what stops it."""

from collections.abc import Callable
from typing import Literal, NamedTuple

from unpooled.audit.results.baseline_table import (
    from_table_cells,
    from_table_counts,
    from_table_differences,
)
from unpooled.audit.results.claims import Found
from unpooled.audit.results.counts import from_left_out, from_row_differences, from_table_sizes
from unpooled.audit.results.helper import from_helper
from unpooled.audit.results.joint_scores import from_joint_scores
from unpooled.audit.results.labels import (
    from_few_outsiders,
    from_known_features,
    from_model_differences,
    from_singled_out,
)
from unpooled.audit.results.names import from_names
from unpooled.audit.results.offsets import from_offsets
from unpooled.audit.results.small_site import from_small_site

_FEATURES = "the others' features"
_ONLY_DP = "Only the noise of --privacy dp bounds this, for the models that have it."
_MERGE = "Merge the small groups and levels, or leave their columns out."
_FILTERS = "Give those analyses the same rows, or leave one out."
_WIDEN = "Filter by whole groups, so that none or many of each party's rows are left out."


class ResultRecovery(NamedTuple):
    name: str
    source: str  # what it reads, to follow "from"
    attempt: Callable[..., Found]  # of what an attacker has seen, and an allowance
    unit: Literal["row", "cell", "label", "count", "value", "split"]
    cure: str  # for when the disclosure check does not stop it
    knows: str = ""  # any side knowledge
    guesses: bool = False  # whether it answers for everyone, and so must beat its control
    by_helper: bool = False
    work: float = 2e11  # for all attackers together

    @property
    def title(self) -> str:
        return self.name.replace("_", " ").capitalize()


# fmt: off
OF_ONE_ANALYSIS = (
    ResultRecovery(
        "singled_out", "estimates that rest on one person", from_singled_out, "label",
        "Merge rare levels, and leave out terms that set one person apart.", _FEATURES,
    ),
    ResultRecovery(
        "offsets", "the digits that an offset leaves in the estimates", from_offsets, "cell",
        "Leave the offset out.", "the others' terms, and the cells that pick out a person",
    ),
    ResultRecovery(
        "small_site", "the estimates and their errors", from_small_site, "row",
        "Leave the smallest site out, or add others.",
    ),
    ResultRecovery(
        "few_outsiders", "the estimates, by trying every choice of labels", from_few_outsiders,
        "label", f"Add parties or rows. {_ONLY_DP}", _FEATURES,
    ),
    ResultRecovery(
        "known_features", "the weights or leaves, as equations in the labels", from_known_features,
        "label", f"Fewer terms or trees give fewer equations. {_ONLY_DP}", _FEATURES, guesses=True,
    ),
    ResultRecovery("table_cells", "the baseline table", from_table_cells, "cell", _MERGE),
    ResultRecovery("table_counts", "the baseline table", from_table_counts, "count", _MERGE),
    ResultRecovery(
        "left_out", "the counts of events and of rows left out", from_left_out, "count",
        "Have each party remove such rows from its file, and analyse only common events.",
    ),
    ResultRecovery(
        "table_sizes", "the number of rows used", from_table_sizes, "count", _WIDEN,
        "how many rows the others' tables have",
    ),
    ResultRecovery(
        "named_values", "the names of classes and levels", from_names, "value",
        "Declare the classes and levels with --levels, or merge the rare ones in each file.",
    ),
    ResultRecovery(
        "joint_scores", "the joint scores", from_joint_scores, "cell",
        "A band shows a column that outweighs the rest of a party's part. Leave that column out, "
        "or do without --joint-scoring.",
    ),
    ResultRecovery(
        "helper_splits", "the decisions that steer the computation", from_helper, "split",
        "Those are numbers of columns and bins, and no cell; its consent says so. With three "
        "parties or more there is no helper.", by_helper=True,
    ),
)
OF_SEVERAL_ANALYSES = (
    ResultRecovery(
        "table_differences", "one baseline table less another", from_table_differences, "cell",
        _FILTERS,
    ),
    ResultRecovery(
        "row_differences", "the numbers of rows of two analyses", from_row_differences, "count",
        _FILTERS,
    ),
    ResultRecovery(
        "model_differences", "several models of one outcome", from_model_differences, "label",
        "Keep one of those models, or give them the same rows and no terms that differ in only a "
        "few. A filter can leave out of all models the rows that lack a cell of one.",
        _FEATURES,
    ),
)
# fmt: on
