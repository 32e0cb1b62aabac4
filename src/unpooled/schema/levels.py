"""A category's levels: which a party names, how the parties' lists unite, and each row's level."""

import graphlib
import itertools
import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence

import msgspec
import numpy as np
from msgspec.structs import replace

from unpooled.arrays import Indices
from unpooled.errors import InputError
from unpooled.schema.types import Category
from unpooled.study.base import Study
from unpooled.tables.column import Column
from unpooled.tables.limits import MAX_LEVELS
from unpooled.tables.spelling import level_key, name_key, yes_no
from unpooled.text import listed, quoted


class NamedLevels(msgspec.Struct, frozen=True):
    """The levels or classes that one party names."""

    keys: tuple[str, ...] = ()
    spellings: tuple[str, ...] = ()
    missing: bool = False  # whether it holds enough missing cells to name them as a level
    places: tuple[float, ...] = ()  # each level's rank, if the file or the study declares an order
    has_more: bool = False  # whether --positive leaves several values here, which are not named

    def __post_init__(self) -> None:
        if len(self.keys) != len(self.spellings) or len(self.places) not in (0, len(self.keys)):
            raise ValueError("each key needs its spelling and its place")

    @classmethod
    def of(cls, spellings: Iterable[str], key: Callable[[str], str] = level_key) -> "NamedLevels":
        spellings = tuple(spellings)
        return cls(tuple(map(key, spellings)), spellings)

    @classmethod
    def declared(cls, levels: Sequence[str], study: Study) -> "NamedLevels":
        """The levels that a study lists, in its order."""
        return replace(cls.of(levels), places=tuple(range(len(levels)))).as_ordered_by(study)

    def as_ordered_by(self, study: Study) -> "NamedLevels":
        return replace(self, places=()) if study.by_alphabet else self


def name_levels(column: Column, min_count: int) -> NamedLevels:
    levels = column.tally()
    named = np.flatnonzero(levels.counts >= min_count)
    if len(named) > MAX_LEVELS and not column.rules:  # under dp, only noisy counts may refuse
        raise InputError(
            f"{column.title} has {len(named):,} levels, and the limit is {MAX_LEVELS:,}. "
            "Raise --min-count, declare its --levels, or --drop it."
        )
    spellings, book = tuple(levels.spellings[k] for k in named), column.codebook
    return NamedLevels(
        tuple(levels.keys[k] for k in named),
        spellings,
        len(column) - int(levels.counts.sum()) >= min_count,
        tuple(book.places(spellings)) if book.labels else (),
    )


def refuse_alike_levels(column: Column, study: Study) -> None:
    """Refuse a factor whose levels would be merged, unless the study lists the merged ones."""
    if column.codebook.alike and name_key(column.name) not in map(name_key, study.levels):
        raise InputError(
            f"{column.title} declares the levels {listed(column.codebook.alike)}, which differ too "
            "little to be kept apart, as in letter case alone. Rename them, or if they mean the "
            "same, list each level once with --levels."
        )


def join_levels(
    name: str, told: Mapping[str, NamedLevels], warn: Callable[[str], None]
) -> Category:
    """The union of the named levels, with a column for all the rest."""
    keys = {key for named in told.values() for key in named.keys}
    answers = [yes_no(key) for key in keys]
    # "N" among N, S, E and W is not a no: fold only a column that is mostly about yes and no.
    worded = any(yes_no(key) is not None for key in keys - {"0", "1"})
    folds = worded and {True, False} <= set(answers) and answers.count(None) <= 2
    folds = folds or (bool(keys) and None not in answers and not all(len(k) == 1 for k in keys))
    match = matcher(folds)
    spellings = spellings_by_key(told.values(), match)
    if len(spellings) > MAX_LEVELS:
        raise InputError(
            f"The parties name {len(spellings):,} levels of {quoted(name)}, and the limit is "
            f"{MAX_LEVELS:,}. Raise --min-count, declare its --levels, or --drop it."
        )
    _say_what_looks_miscoded(name, [set(map(match, n.keys)) for n in told.values()], warn)
    ordered = list(dict.fromkeys([*_declared_order(name, told, match, warn), *in_order(spellings)]))
    return Category(
        name=name,
        keys=tuple(ordered),
        levels=tuple(plainest(spellings[key]) for key in ordered),
        yes_no=folds,
        missing=any(named.missing for named in told.values()),
        other=True,
    )


def spellings_by_key(
    told: Iterable[NamedLevels], match: Callable[[str], str]
) -> dict[str, list[str]]:
    """How the parties spell each level, by what its key is matched as."""
    spellings: dict[str, list[str]] = {}
    for named in told:
        for key, spelling in zip(named.keys, named.spellings, strict=True):
            spellings.setdefault(match(key), []).append(spelling)
    return spellings


def level_codes(column: Column, place: Callable[[str], int], missing: int) -> Indices:
    return column.recoded(place, missing, np.intp)


def matcher(folds: bool) -> Callable[[str], str]:
    """What a key is matched as. If `folds`, every yes is "yes" and every no is "no"."""
    words = {True: "yes", False: "no"}
    return lambda key: words[answer] if folds and (answer := yes_no(key)) is not None else key


def plainest(spellings: list[str]) -> str:
    """The first spelling that has no needless ending."""
    return min(spellings, key=lambda text: (text.endswith("."), text.endswith(".0")))


def in_order(keys: Iterable[str]) -> list[str]:
    """Numbers by size, then text by alphabet."""

    def rank(key: str) -> tuple[float, str]:
        return float(key) if re.fullmatch(r"-?[0-9]+(\.[0-9]+)?", key) else math.inf, key

    return sorted(keys, key=rank)


def _declared_order(
    name: str,
    told: Mapping[str, NamedLevels],
    match: Callable[[str], str],
    warn: Callable[[str], None],
) -> list[str]:
    """Merge the orders that the parties declare, each of which may lack some levels."""
    orders, places = {}, dict[str, float]()
    for party, named in told.items():
        if ranked := sorted(zip(named.places, map(match, named.keys), strict=False)):
            orders[party] = list(dict.fromkeys(key for _, key in ranked))
            places = {key: place for place, key in ranked} | places
    sorter = graphlib.TopologicalSorter({key: set[str]() for key in places})
    for order in orders.values():
        for earlier, later in itertools.pairwise(order):
            sorter.add(later, earlier)
    try:
        sorter.prepare()
    except graphlib.CycleError:
        warn(
            f"Column {quoted(name)}: the parties' files order its levels differently, so the order "
            f"at {next(iter(orders))} was taken. Choose the reference level with --reference."
        )
        return [key for order in orders.values() for key in order]
    merged, ready = [], set[str]()
    while ready := ready | set(sorter.get_ready()):
        merged.append(first := min(ready, key=lambda key: (places[key], key)))
        ready.remove(first)
        sorter.done(first)
    return merged


def _say_what_looks_miscoded(name: str, held: list[set[str]], warn: Callable[[str], None]) -> None:
    alike: dict[str, list[str]] = {}
    for key in sorted(set().union(*held)):
        bare = re.sub(r"(?<!\d)[ _./-]|[ _./-](?!\d)", "", key).lstrip("0")
        alike.setdefault(bare, []).append(key)
    for keys in alike.values():
        if len(keys) > 1 and not any(set(keys) <= own for own in held):
            warn(
                f"Column {quoted(name)}: the levels {listed(keys)} look alike, but were kept "
                "apart. If they are one level, spell it one way."
            )
    several = [own for own in held if len(own) > 1]
    if {"0", "1"} in several and {"1", "2"} in several:
        warn(
            f"Column {quoted(name)} is coded 0 and 1 at one party, and 1 and 2 at another. If "
            "those are the same two groups, recode it at one of them."
        )
    if len(several) > 1 and any(sum(bool(a & b) for b in several) == 1 for a in several):
        warn(
            f"Column {quoted(name)}: one party shares no level with the others. "
            "Check that all parties code it alike."
        )
