"""Which value of an outcome is the event.

`--positive` decides if it is given. Otherwise words for yes and no do, then the codes 0 and 1, then
the order of a factor's two levels. A regression for which none of these holds is refused.
"""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from msgspec import UNSET

from unpooled.errors import InputError
from unpooled.schema.levels import matcher
from unpooled.schema.types import Label
from unpooled.study.base import Study
from unpooled.system.shell import shell_word
from unpooled.tables.column import Column
from unpooled.tables.frames import spell
from unpooled.tables.spelling import label_key, name_key, names_as_text, yes_no
from unpooled.text import listed, quoted

ENOUGH_ROWS = 20  # in fewer, an outcome may show only two of its values by chance
_FEWEST_COUNTS = 15  # so many Poisson counts are all 1 or 2 in under one table in 2,000


def event_key(value: str) -> str:
    """Return the key by which a value is compared, which is the same for all words for yes."""
    return matcher(True)(label_key(value))


def marks_events(study: Study) -> bool:
    """Whether the model reads an outcome of levels as 1 and 0, as Poisson and Cox models do."""
    takes_event = study.supervised and not study.classifies and study.fits("positive")
    return takes_event and not outcome_is_a_term(study)


def outcome_is_a_term(study: Study) -> bool:
    """Whether the formula's left side is a function of a column, such as `I(visits)`."""
    left = study.parsed_formula.label if study.parsed_formula else None
    return left is not None and not left.column


def declared_event(column: Column) -> str | None:
    """Return the label that a file's words, codes or order make the event, if they settle it."""
    book = column.codebook
    if not column.is_labelled():
        return None
    held = set(column.tally().keys)
    answers = {yes_no(label_key(label)): label for label in book.labels.values()}
    if {True, False} <= answers.keys() and None not in (yes_no(label_key(key)) for key in held):
        return answers[True]
    if book.is_factor:
        return [*book.labels.values()][1] if len(book.labels) == 2 else None
    is_binary = "1" in book.labels and held <= {book.keys["1"], book.keys.get("0", "0")}
    return book.labels["1"] if is_binary else None


def local_event(column: Column) -> str | None:
    """Return the event that one party's column shows by itself, by its labels or its words."""
    return declared_event(column) or ("yes" if column.kind() == "yesno" else None)


def event_to_tell(column: Column | None, study: Study) -> str:
    """Return what a party tells the others of its event, or nothing if its file does not say."""
    if column is None or study.privacy.adds_noise:
        return ""
    if study.positive:
        return _label_of_positive(column, study) if _compares_codings(study) else ""
    if study.classifies:
        return "" if study.by_alphabet else declared_event(column) or ""
    if not (marks_events(study) and (event := local_event(column))):
        return ""
    tally = column.tally()
    counts = zip(tally.spellings, tally.counts.tolist(), strict=True)
    common = (text for text, count in counts if count >= study.min_count)
    return next((text for text in common if event_key(text) == event_key(event)), event)


def code_beside_one(column: Column | None, study: Study) -> str:
    """With `--positive 1`, return whichever of 0 and 2 is this party's other common value.

    A 2 is not told where the file's labels say that 1 is yes, since nothing is then in doubt.
    """
    if column is None or not _compares_codings(study) or {*map(label_key, study.positive)} != {"1"}:
        return ""
    tally = column.tally()
    counts = zip(tally.keys, tally.counts.tolist(), strict=True)
    common = {event_key(key) for key, count in counts if count >= study.min_count} - {"yes"}
    if common == {"2"} and not yes_no(label_key(_label_of_positive(column, study))):
        return "2"
    return "0" if common == {"no"} else ""


def refuse_two_codings(name: str | None, beside: Mapping[str, str]) -> None:
    """Stop if 1 stands beside 0 at one party and beside 2 at another, where it may mean no."""
    parties = {code: party for party, code in beside.items()}
    if {"0", "2"} <= parties.keys():
        raise InputError(
            f"The outcome {quoted(name or 'label')} is 0 and 1 at {parties['0']}, and 1 and 2 at "
            f"{parties['2']}, so --positive 1 may not mean the same at both. Recode it to 0 and 1 "
            "everywhere. If all use one coding of three values, declare them with --levels."
        )


def _compares_codings(study: Study) -> bool:
    """Whether a regression names its event, and leaves the outcome's other values undeclared."""
    is_declared = name_key(study.label or "") in map(name_key, study.levels)
    is_exempt = study.by_alphabet or study.privacy.adds_noise or is_declared
    return bool(study.positive) and study.needs_event and not is_exempt


def _label_of_positive(column: Column, study: Study) -> str:
    """Return what a file calls the codes that `--positive` names, if it has labels for them."""
    book = column.unused_labels
    labels = map(book.labels.get, map(label_key, study.positive)) if book.is_recoding else ()
    return "|".join(filter(None, labels))


def _refuse_other_labels(name: str | None, told: Mapping[str, str], study: Study) -> None:
    """Stop if the code that `--positive` names has different labels, or is a no at only some."""
    keys = set(map(event_key, told.values()))
    if len(keys - {""}) > 1 or keys == {"", "no"}:
        labels = {label: party for party, label in reversed([*told.items()]) if label}
        meanings = [f"{quoted(label)} at {party}" for label, party in labels.items()]
        meanings += ["has no label elsewhere"] * (len(labels) == 1)
        raise InputError(
            f"In {quoted(name or 'label')}, --positive {','.join(study.positive)} is "
            f"{listed(meanings, quote=False)}, so it may not be the same event everywhere. Name "
            "the event by its labels instead, with commas between them."
        )


def joint_event(name: str | None, told: Mapping[str, str], study: Study) -> str | None:
    """Return the event on which the parties' files agree. A regression stops if they differ."""
    if study.positive:
        _refuse_other_labels(name, told, study)
        return None
    parties = {event_key(event): party for party, event in reversed([*told.items()]) if event}
    if len(parties) > 1 and study.needs_event:
        events = [
            f"{quoted(told[party])} at {party}" for party in told if party in parties.values()
        ]
        raise InputError(
            f"The parties' files disagree on the event in {quoted(name or 'label')}: it is "
            f"{listed(events, quote=False)}. Name the event with --positive; if the parties call "
            "it differently, give each of its names, with commas between them."
        )
    spellings = sorted(filter(None, told.values()), key=lambda event: event == "yes")
    return spellings[0] if len(parties) == 1 else None


def numeric_label(
    name: str | None, bounds: tuple[float, float] | None, event: str | None, study: Study
) -> Label:
    """Make the label of a model without classes, with the value that it counts as 1, if any."""
    counted = "|".join(study.positive) or event or ("1" if study.duration else None)
    return Label(name=name, bounds=bounds, counted=(marks_events(study) and counted) or UNSET)


def unnamed_event(subject: str, values: Sequence[str], or_else: str = "") -> InputError:
    """Make the error that asks which of an outcome's values is the event."""
    flags = [f"--positive {shell_word(names_as_text([value]))}" for value in values]
    cure = f"Name it with {' or '.join(flags)}."
    if len(values) > 2:
        cure = (
            "Name it with --positive, which takes one value or several with commas between them. "
            "All others count as no event, so pass any that means unknown to --missing-values."
        )
    return InputError(
        f"{subject} holds {listed(values)}, and nothing says which is the event. {cure}{or_else}"
    )


def check_unmarked_outcome(column: Column, study: Study) -> None:
    """Refuse an outcome whose numbers would be fitted, though they are codes of levels."""
    if study.by_alphabet or study.positive or outcome_is_a_term(study):
        return
    as_numbers = _how_to_fit_codes(column)
    _refuse_inverted_answers(column, "" if study.classifies or study.duration else as_numbers)
    if not marks_events(study) or local_event(column):
        return
    if column.kind() == "text":
        tally, has_codes = column.tally(), column.codebook.is_recoding and not study.duration
        raise unnamed_event(column.title, tally.spellings, as_numbers * has_codes)
    if study.duration and not set(values := _numbers_held(column)) <= {0, 1}:
        raise unnamed_event(column.title, list(map(spell, values)))


def refuse_codes_as_counts(column: Column, study: Study) -> None:
    """Refuse counts that are all 1 or 2, since those are far more often codes of yes and no.

    Values from 7 on are passed over, as surveys use them for an answer that is not known.
    """
    takes_counts = marks_events(study) and not (study.duration or study.positive)
    if study.by_alphabet or not takes_counts or len(column) < _FEWEST_COUNTS:
        return
    values = _numbers_held(column)
    if [value for value in values if value < 7] == [1, 2]:
        raise unnamed_event(column.title, list(map(spell, values)), _how_to_fit_codes(column))


def _numbers_held(column: Column) -> list[float]:
    values = column.numbers() if column.kind() == "number" else np.empty(0)
    return list(np.unique(values[~np.isnan(values)]).tolist())


def _how_to_fit_codes(column: Column) -> str:
    name = column.name if column.name.isidentifier() else f"`{column.name}`"
    return f" If its codes are what you mean to fit, write I({name}) in --formula."


def _refuse_inverted_answers(column: Column, or_else: str) -> None:
    """Refuse codes that are fitted as they stand, if their labels say that 1 is not yes."""
    book = column.unused_labels
    answers = {code: yes_no(key) for code, key in book.keys.items()}
    is_yes_or_no = book.is_recoding and set(answers.values()) == {True, False}
    if is_yes_or_no and answers != {"0": False, "1": True}:
        raise InputError(
            f"{column.title} has the labels {book.in_words()}, but the study reads its codes. "
            f"Recode it so that yes is 1 and no is 0.{or_else}"
        )


def is_no_and_yes(values: Iterable[str]) -> bool:
    """Whether these values are a no and a yes, or 0 and 1, and so need no event named."""
    return set(map(event_key, values)) == {"no", "yes"}
