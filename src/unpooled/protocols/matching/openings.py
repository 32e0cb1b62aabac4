"""What matching ids shows, and to whom."""

from unpooled.mpc.opened import Opening, Rule
from unpooled.study.base import Study

_EXACT_COUNT = Rule("Exact. It counts ids, and rests on no other cell.")

ID_COUNTS = Opening(
    "id counts",
    "How many ids each party holds, and whether they have leading zeros, decimals or "
    "capitals. With `--joint-scoring` or `--holdout`, also how many of the label holder's "
    "have no label or are held out.",
    _EXACT_COUNT,
    steers=True,
)
MATCH_COUNTS = Opening(
    "match counts",
    "How many ids all parties share, and how many of those are held out or scored.",
    Rule("Exact, unless they are too few to go on with. Then only a helper learns their number."),
    steers=True,
)
PARTIAL_MATCHES = Opening(
    "partial match counts",
    "Of three parties or more, how many ids each set of them has in common. Only the helper learns "
    "these, or with `--reveal-matches` the first party.",
    _EXACT_COUNT,
    steers=True,
)
SCORED_IDS = Opening(
    "scored ids",
    "At the label's holder only: which of the ids that it wants scored all other parties hold.",
    Rule("Not checked: a score for an id says that it has matched."),
)
SHARED_IDS = Opening(
    "shared ids",
    "With `--reveal-matches`: the ids that all parties hold, and with `--joint-scoring` or "
    "`--holdout`, which of them have no label or are held out.",
    Rule("Not checked: each party learns which of its own ids all the others hold, however few."),
)


def matching_openings(study: Study, parties: int) -> list[Opening]:
    scores = study.joint_scoring or study.gives_exact_scores
    optional = {
        PARTIAL_MATCHES: parties > 2,
        SHARED_IDS: study.reveal_matches,
        SCORED_IDS: scores and not study.reveal_matches,
    }
    return [ID_COUNTS, MATCH_COUNTS, *(opening for opening, shown in optional.items() if shown)]
