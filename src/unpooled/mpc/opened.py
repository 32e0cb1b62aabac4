"""Declarations of what secure computation may show, and one role's record of what it has shown."""

from collections.abc import Callable, Collection


class Opening(str):
    """The declaration of something that secure computation may show. As text, it is its name.

    An analysis declares each as a constant beside its code, and lists it in `Family.openings`. The
    log gives the name. The consent and the privacy page give the meaning, so that must be exact,
    and in words that a site's data steward knows.
    """

    meaning: str

    def __new__(cls, name: str, meaning: str) -> "Opening":
        opening = super().__new__(cls, name)
        opening.meaning = meaning
        return opening


# These are shared by analyses of several kinds.
ROW_COUNTS = Opening(
    "row counts",
    "How many rows each party trains on, or holds out. Those who compute see each party's number, "
    "and every party the total.",
)
COLUMN_SUPPORT = Opening(
    "column support",
    "Five bits for each number, each level of a category and each other term: whether under "
    "`--min-count` rows fill it, differ from 0 or differ from 1, and whether it is constant or "
    "varies too little.",
)
REFUSAL = Opening(
    "refusal",
    "Whether the run cannot go on, and why. For a linear model, also the columns that are the "
    "cause, and any that are collinear.",
)
FINISHED = Opening("finished", "One bit for each step or check: whether training has ended.")


class OpenedValues:
    """Notes what one role shows or sees, and refuses whatever has not been declared."""

    def __init__(self) -> None:
        self.permitted: Collection[str] | None = None  # a job narrows it to its study's openings
        self.log: Callable[[str], None] = lambda name: None  # is told each name once
        self._entered: set[str] = set()

    def enter(self, *openings: Opening) -> None:
        """Log these before anything is shown under them."""
        for opening in openings:
            if not isinstance(opening, Opening):
                raise AssertionError(f"{opening!r} has not been declared, and may not be opened")
            if self.permitted is not None and opening not in self.permitted:
                raise AssertionError(f"{opening!r} is not among this study's openings")
            if opening not in self._entered:
                self.log(str(opening))
                self._entered.add(opening)
