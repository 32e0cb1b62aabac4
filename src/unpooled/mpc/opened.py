"""Declarations of what secure computation may show, and one role's record of what it has shown."""

from collections.abc import Callable, Collection
from typing import NamedTuple


class Rule(NamedTuple):
    """How the disclosure check keeps an opening from giving a row away.

    The privacy page gives the meaning. The exit refuses a figure that lacks what its rule asks for.
    """

    meaning: str
    hides: bool = False  # each figure must come with the check's verdict on what to hide
    rounds: bool = False  # each figure must say how coarsely the exit is to round it


class Opening(str):
    """The declaration of something that secure computation may show. As text, it is its name.

    An analysis declares each as a constant beside its code, and lists it in `Family.openings`. The
    log gives the name. The consent and the privacy page give the meaning, so that must be exact,
    and in words that a site's data steward knows. If it `steers`, every computing role may see it,
    so a helper's consent lists it too.
    """

    meaning: str
    rule: Rule
    steers: bool

    def __new__(cls, name: str, meaning: str, rule: Rule, steers: bool = False) -> "Opening":
        if not isinstance(rule, Rule) or not rule.meaning:
            raise TypeError(f"the opening {name!r} declares no rule of the disclosure check")
        opening = super().__new__(cls, name)
        opening.meaning, opening.rule, opening.steers = meaning, rule, steers
        return opening


# These are shared by analyses of several kinds.
ONLY_BITS = Rule("It holds no figure. Each bit tells what it says.")
ROW_COUNTS = Opening(
    "row counts",
    "How many rows each party trains on, or holds out. Those who compute see each party's number, "
    "and every party the total.",
    Rule("Exact. No result follows unless there are 2k outside rows."),
    steers=True,
)
COLUMN_SUPPORT = Opening(
    "column support",
    "Five bits for each number, each level of a category and each other term: whether under "
    "`--min-count` rows fill it, differ from 0 or differ from 1, and whether it is constant or "
    "varies too little.",
    ONLY_BITS,
    steers=True,
)
REFUSAL = Opening(
    "refusal",
    "Whether the run cannot go on, and why. For a linear model, also the columns that are the "
    "cause, and any that are collinear.",
    ONLY_BITS,
    steers=True,
)
FINISHED = Opening(
    "finished",
    "One bit for each step or check: whether training has ended.",
    ONLY_BITS,
    steers=True,
)


class Permit(NamedTuple):
    """What one job may show."""

    round: int  # of that job
    openings: Collection[str]


class OpenedValues:
    """Notes what one role shows or sees, and refuses whatever has not been declared."""

    def __init__(self) -> None:
        self.permit: Permit | None = None  # of the job whose program is running
        self.log: Callable[[str], None] = lambda name: None  # is told each name once
        self._entered: set[str] = set()

    def enter(self, *openings: Opening) -> None:
        """Log these before anything is shown under them."""
        for opening in openings:
            if not isinstance(opening, Opening):
                raise AssertionError(f"{opening!r} has not been declared, and may not be opened")
            if self.permit is not None and opening not in self.permit.openings:
                raise AssertionError(f"{opening!r} is not among this study's openings")
            if opening not in self._entered:
                self.log(str(opening))
                self._entered.add(opening)
