"""The label column: its classes at one party, the joint class list, and each row's class."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Literal

import numpy as np

from unpooled.arrays import Floats, Indices
from unpooled.errors import InputError
from unpooled.schema.events import (
    ENOUGH_ROWS,
    check_unmarked_outcome,
    declared_event,
    event_key,
    local_event,
    marks_events,
    unnamed_event,
)
from unpooled.schema.levels import (
    NamedLevels,
    in_order,
    matcher,
    plainest,
    refuse_alike_levels,
    spellings_by_key,
)
from unpooled.schema.naming import guards_names
from unpooled.schema.party_table import declared
from unpooled.schema.types import Label
from unpooled.study.base import Study
from unpooled.system.shell import shell_word
from unpooled.tables.column import Column, TooVariedError
from unpooled.tables.limits import MAX_CLASSES
from unpooled.tables.spelling import is_number, label_key, name_key, names_as_text, yes_no
from unpooled.text import listed, quoted


def check_label(column: Column, study: Study, coded: bool, warn: Callable[[str], None]) -> None:
    if column.rules:
        _check_label_cells(column, study)
        with only_warning(warn):
            check_label(column.read_by(None), study, coded, warn)
        return
    refuse_alike_levels(column, study)
    check_unmarked_outcome(column, study)
    marks = marks_events(study) and (study.positive or local_event(column))
    if not (study.classifies or marks):
        if not coded and column.kind() != "number":
            cure = "For classes, use --model svm or logistic."
            if study.fits("positive"):
                cure = "Name the values that count as an event with --positive."
            raise InputError(
                f"{column.source}: the label {quoted(column.name)} does not hold numbers, as "
                f"--model {study.model} needs. {cure}"
            )
        column.numbers()
        return
    if not coded:
        column.kind()  # a stray cell among numbers must not become a class
    try:
        levels = column.tally()
    except TooVariedError:
        raise _too_many_classes(column, "very many", f"the limit is {MAX_CLASSES}") from None
    distinct = len({label_key(key) for key in levels.keys})
    too_varied = distinct > MAX_CLASSES or (distinct > max(20, len(column) / 2) and not coded)
    if not (coded or study.positive) and (too_varied or study.needs_event):
        _refuse_proportions(column)
    if too_varied:
        why = f"the limit is {MAX_CLASSES}" if distinct > MAX_CLASSES else "few of them repeat"
        raise _too_many_classes(column, f"{distinct:,}", why)
    if study.positive:
        _check_positive(column, study, warn)
        return
    only_answers = set(map(event_key, levels.keys)) <= {"no", "yes"}
    if _needs_event_among(distinct, study) and not (only_answers or declared_event(column)):
        raise unnamed_event(column.title, levels.spellings, _how_to_keep_classes(distinct))


def _needs_event_among(classes: int, study: Study) -> bool:
    """Whether a regression needs an event. Without intervals, several classes are multinomial."""
    is_binary = classes == 2 or (classes > 2 and study.intervals)
    return study.classifies and study.needs_event and is_binary and not study.by_alphabet


def _refuse_proportions(column: Column) -> None:
    values = column.numbers() if column.kind() == "number" else np.empty(0)
    if ((values > 0) & (values < 1)).any() and not ((values < 0) | (values > 1)).any():
        raise InputError(
            f"{column.title} holds proportions, and the model needs an outcome of 1 or 0 in each "
            "row. If a row is a group, write it as two rows: one with the outcome 1 and the number "
            "of events as its weight, and one with 0 and the number of the others. Then name the "
            "column of those numbers in --weights."
        )


def _check_positive(column: Column, study: Study, warn: Callable[[str], None]) -> None:
    """A party that knows no value of --positive may have no event, or may code it differently."""
    levels, positive = column.tally(), set(map(event_key, study.positive))
    known = [*levels.keys, *(declared(study.levels, column.name) or ())]
    if positive & set(map(event_key, known)):
        return
    said = (
        f"{column.source}: no label is among --positive {','.join(study.positive)}, so every "
        f"row here is negative. Its labels are {listed(levels.spellings)}."
    )
    declares_it = positive & set(map(event_key, column.codebook.labels.values()))
    declares_it |= positive & set(map(event_key, column.unused_labels.labels))
    looks_binary = len(levels.keys) == 2 and len(column) >= ENOUGH_ROWS
    if study.needs_event and looks_binary and not (declares_it or study.by_alphabet):
        every = names_as_text([*levels.spellings, *study.positive])
        raise InputError(
            f"{said} If one of them is the event, add it to --positive. If no row here has the "
            f"event, declare all values, as in --levels {shell_word(f'{column.name}={every}')}."
        )
    warn(said)


def _check_label_cells(column: Column, study: Study) -> None:
    """Under dp, all that agreement would refuse is refused before anything is sent."""
    assert column.rules is not None
    if study.regresses:
        column.check("number")
    elif not column.rules.declared:
        column.tally()
    elif not study.positive:
        told = {"": NamedLevels.of(column.rules.declared, label_key)}
        declared_codes(column, join_classes(column.name, told, study, lambda text: None))


@contextmanager
def only_warning(warn: Callable[[str], None]) -> Iterator[None]:
    """Under dp a refusal that rests on several rows would tell the others of them."""
    try:
        yield
    except InputError as error:
        warn(f"{error} Under --privacy dp this does not stop the run, but it may spoil the model.")


def _too_many_classes(column: Column, count: str, why: str) -> InputError:
    return InputError(
        f"{column.source}: the label {quoted(column.name)} has {count} different values "
        f"in {len(column):,} rows, too many for classes ({why}). Check "
        "--label; to predict a number, use --model linear, svr or elastic-net."
    )


def name_classes(column: Column, fewest: int) -> NamedLevels:
    """The classes that this party holds at least `fewest` times."""
    levels = column.tally()
    keys, counts = [label_key(key) for key in levels.keys], Counter[str]()
    for key, count in zip(keys, levels.counts.tolist(), strict=True):
        counts[key] += count
    named = [k for k, key in enumerate(keys) if counts[key] >= fewest]
    return NamedLevels(tuple(keys[k] for k in named), tuple(levels.spellings[k] for k in named))


def join_classes(
    name: str | None,
    told: Mapping[str, NamedLevels],
    study: Study,
    warn: Callable[[str], None],
    event: str | None = None,
) -> Label:
    """The joint label, from the classes that each party named and any `event` of their files."""
    positive = [label_key(value) for value in study.positive]
    keys = {key for named in told.values() for key in named.keys}
    answers = {yes_no(key) for key in (*keys, *positive)}
    folds = answers == {True, False} or (not keys and answers == {True})
    folds |= not keys and answers == {False} and guards_names(study)
    match = matcher(folds := folds or _names_an_answer(positive, told, study))
    spellings = spellings_by_key(told.values(), match)
    shown = {key: plainest(spellings[key]) for key in in_order(spellings)}
    _say_what_was_joined(spellings.values(), warn)
    if len(shown) > MAX_CLASSES:
        raise InputError(f"The parties hold more than {MAX_CLASSES} classes. Check --label.")
    if len(shown) < 2 and (shown or not positive):
        held = "no class that may be named"
        if shown:
            held = f"only one class, {listed(shown.values())}"
        if guards_names(study) and not declared(study.levels, name):
            raise InputError(
                f"The parties name {held}, and a classifier needs two. A party names a class only "
                f"if it holds {study.min_count} rows of it. Check --label, name the event with "
                "--positive, or declare the classes with --levels."
            )
        raise InputError(
            f"All the parties together hold {held}, and a classifier needs two. "
            "Check --label, or use --model one-class to find outliers."
        )
    if not (positive or folds or study.by_alphabet):
        shown = _event_last(name, shown, event, study)
    chosen = tuple(dict.fromkeys(map(match, positive)))
    classes = _two_sides(shown, chosen, study, warn) if chosen else tuple(shown.values())
    holders = {party: set(map(match, named.keys)) for party, named in told.items() if named.keys}
    _say_who_codes_differently(holders, bool(positive), shown, warn)
    return Label(
        name=name,
        keys=tuple(shown),
        classes=classes,
        positive=chosen,
        yes_no=folds,
        value_type=_value_type(classes),
    )


def _names_an_answer(positive: list[str], told: Mapping[str, NamedLevels], study: Study) -> bool:
    """Whether `--positive` names a yes or a no, which other parties may spell in their language."""
    answers = [[key for key in own.keys if yes_no(key) is not None] for own in told.values()]
    has_words = not all(is_number(key) for keys in answers for key in keys)
    one_of_each = all(len(set(map(yes_no, keys))) == len(set(keys)) for keys in answers)
    is_named = any(yes_no(key) is not None for key in positive)
    return is_named and has_words and one_of_each and not study.by_alphabet


def _event_last(
    name: str | None, shown: dict[str, str], event: str | None, study: Study
) -> dict[str, str]:
    """Put the event second of two classes. A plain classifier can do without knowing it."""
    if len(shown) == 2 and event and (last := label_key(event)) in shown:
        return {key: shown[key] for key in sorted(shown, key=lambda key: key == last)}
    if _needs_event_among(len(shown), study):
        subject = f"The outcome {quoted(name or 'label')}"
        raise unnamed_event(subject, list(shown.values()), _how_to_keep_classes(len(shown)))
    return shown


def _how_to_keep_classes(classes: int) -> str:
    cure = " For a penalised model of all classes, pass --alpha 0.001, and leave out --intervals."
    return cure if classes > 2 else ""


def class_codes(column: Column, label: Label) -> Indices:
    """Each row's place among the classes; -1 if it has no label or one that was not agreed."""
    column, match = column.in_terms_of((*label.keys, *label.positive)), matcher(label.yes_no)
    places = {key: place for place, key in enumerate(label.keys)}
    if label.positive:
        return column.recoded(lambda key: int(match(label_key(key)) in label.positive), -1, np.intp)
    return column.recoded(lambda key: places.get(match(label_key(key)), -1), -1, np.intp)


def declared_codes(column: Column, label: Label) -> Indices:
    """As `class_codes`, where --levels declares the classes and so no other may occur."""
    if (codes := class_codes(column, label)).min(initial=0) < 0:
        raise InputError(
            f"{column.where(int(codes.argmin()))}: this label is not among the classes that "
            f"--levels declares, {listed(label.classes)}. Correct it, or declare it."
        )
    return codes


def _say_what_was_joined(groups: Iterable[list[str]], warn: Callable[[str], None]) -> None:
    for group in groups:
        forms = list({name_key(text).removesuffix(".0"): text for text in group}.values())
        if len(forms) > 1:
            by_stop = len({name_key(form).removesuffix(".") for form in forms}) == 1
            why = "differ only by a full stop" if by_stop else "mean the same"
            warn(f"The labels {listed(forms)} {why}, so they were joined as one class.")


def _say_who_codes_differently(
    held: Mapping[str, set[str]],
    two_sided: bool,
    shown: Mapping[str, str],
    warn: Callable[[str], None],
) -> None:
    codings = [{{"no": "0", "yes": "1"}.get(key, key) for key in keys} for keys in held.values()]
    if two_sided and {"0", "1"} in codings and {"1", "2"} in codings:
        warn("The label is 0 and 1 at one party, and 1 and 2 at another. Check how each codes it.")
    alone = [key for key in shown if sum(key in keys for keys in held.values()) == 1]
    if two_sided:  # one more value on a side is usual; a party that has only its own is not
        apart = [keys for keys in held.values() if len(keys) > 1 and keys <= set(alone)]
        alone = [key for keys in apart for key in sorted(keys)]
    if alone and len(shown) > 2 and len(held) > 1:
        warn(
            f"The label has {len(shown)} values, and only one party names each of these: "
            f"{listed(shown[key] for key in alone)}. Check that all parties code it alike."
        )


def _two_sides(
    shown: Mapping[str, str], positive: tuple[str, ...], study: Study, warn: Callable[[str], None]
) -> tuple[str, str]:
    rest = [text for key, text in shown.items() if key not in positive]
    absent = [key for key in positive if key not in shown]
    if shown and (len(absent) == len(positive) or not rest):
        raise InputError(
            f"--positive {','.join(study.positive)} leaves only one class: the label's values are "
            f"{listed(shown.values())}. Name some of them, but not all."
        )
    if shown and absent:
        warn(f"--positive names {listed(absent)}, which no party names as a class.")
    ours = "|".join(text for key, text in shown.items() if key in positive)
    ours = ours or "|".join(study.positive)
    return "|".join(rest) or f"not {ours}", ours


def _value_type(classes: tuple[str, ...]) -> Literal["text", "integer", "float", "boolean"]:
    """The type that a data frame library would have given these labels."""
    if [text.lower() for text in classes] == ["false", "true"]:
        return "boolean"
    digits = [text.lstrip("+-") for text in classes]
    if not all(d.isascii() and d.replace(".", "", 1).isdigit() for d in digits):
        return "text"
    if any(len(d) > 15 or (d[0] == "0" and d[1:2].isdigit()) for d in digits):
        return "text"
    return "float" if any("." in d for d in digits) else "integer"


def class_weights(study: Study, label: Label, sizes: Floats) -> Floats | None:
    """The weight of each class, from the joint class sizes."""
    if study.class_weight is None:
        return None
    if study.class_weight == "balanced":
        return np.asarray(sizes.sum() / (len(sizes) * np.maximum(sizes, 1.0)))
    match = matcher(label.yes_no)
    given = {match(label_key(name)): weight for name, weight in study.class_weight.items()}
    keys = [match(label_key(name)) for name in label.classes]
    if (unknown := given.keys() - set(keys)) and not set(keys) <= given.keys():
        raise InputError(
            f"class_weight names {listed(sorted(unknown))}, and the classes are "
            f"{listed(label.classes)}."
        )
    return np.array([given.get(key, 1.0) for key in keys])
