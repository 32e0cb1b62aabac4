"""Which derived columns a study has, what they stand on, and their faults that need no table."""

import graphlib
from collections.abc import Callable, Iterable, Iterator, Mapping

from unpooled.errors import InputError
from unpooled.formula.derivations import Derivation, Recode, parse_derivation
from unpooled.formula.nodes import Constant, Expression, Variable, columns_in
from unpooled.formula.shapes import Range, Shape, parts_of, range_of, shape_of
from unpooled.schema.identifiers import is_named_as_person
from unpooled.schema.levels import matcher
from unpooled.study.base import PARTY, Study
from unpooled.study.dictionary import Entry
from unpooled.tables.spelling import alike, is_number, level_key, name_key, yes_no
from unpooled.text import listed, quoted

_DEEPEST = 12  # derived columns that stand on each other in a chain


class Definitions:
    """The derived columns of a dictionary, and any that a formula's factors stand for."""

    def __init__(
        self, dictionary: Mapping[str, Entry], more: Iterable[tuple[str, Derivation]] = ()
    ) -> None:
        self._entries = {name_key(name): entry for name, entry in dictionary.items()}
        defined = {k: parse_derivation(e.definition) for k, e in dictionary.items() if e.definition}
        self.derivations = _in_order(defined | dict(more))  # each after those that it stands on
        self._names = {name_key(name): name for name in self.derivations}
        self._shapes: dict[str, Shape] = {}

    @classmethod
    def of(cls, study: Study, dictionary: Mapping[str, Entry] | None = None) -> "Definitions":
        formula = study.parsed_formula
        return cls(dictionary or study.dictionary, formula.derived if formula else ())

    @classmethod
    def of_all(cls, studies: Iterable[Study]) -> "Definitions":
        """Join those of the analyses of one study."""
        dictionary, factors = dict[str, Entry](), list[tuple[str, Derivation]]()
        for study in studies:
            dictionary |= study.dictionary
            factors += study.parsed_formula.derived if study.parsed_formula else ()
        return cls(dictionary, factors)

    def find(self, name: str) -> Derivation | None:
        return self.derivations.get(self._names.get(name_key(name), ""))

    def entry(self, name: str) -> Entry | None:
        return self._entries.get(name_key(name))

    @property
    def recoded_columns(self) -> list[str]:
        steps = (derivation.step for derivation in self.derivations.values())
        return [step.column for step in steps if isinstance(step, Recode)]

    def beneath(self, names: Iterable[str]) -> list[str]:
        """List these columns, and then all that they stand on, derived or not."""
        found = list({name_key(name): name for name in names}.values())
        seen = set(map(name_key, found))
        for name in found:
            for source in derivation.columns if (derivation := self.find(name)) else ():
                if name_key(source) not in seen:
                    seen.add(name_key(source))
                    found.append(source)
        return found

    def sources(self, names: Iterable[str], given: Iterable[str] = ()) -> list[str]:
        """List the columns that a table must hold for these, if it has the `given` ones ready."""
        ready = set(map(name_key, given)) & self._names.keys()
        others = (own for own in self.derivations.items() if name_key(own[0]) not in ready)
        rest = Definitions({}, others) if ready else self
        return [name for name in rest.beneath(names) if rest.find(name) is None]

    def source_keys(self, names: Iterable[str]) -> frozenset[str]:
        return frozenset(map(name_key, self.sources(names)))

    def shape_of(self, expression: Expression) -> Shape:
        """Return an expression's shape with its derived columns written out."""
        return shape_of(expression, self._shape_of_column)

    def _shape_of_column(self, name: str) -> Shape:
        if (key := name_key(name)) not in self._shapes:
            arithmetic = derivation.arithmetic if (derivation := self.find(name)) else None
            self._shapes[key] = (
                Shape.of_column(key) if arithmetic is None else self.shape_of(arithmetic)
            )
        return self._shapes[key]

    def used_by(self, study: Study) -> dict[str, Derivation]:
        """Return the derivations that an analysis needs, by name."""
        rest = () if study.features else self._names.keys() - set(map(name_key, study.drop))
        needed = set(map(name_key, self.beneath([*study.used_columns, *rest])))
        return {name: own for name, own in self.derivations.items() if name_key(name) in needed}

    def ranges(self) -> dict[str, Range]:
        """Return the range of each derived number: as declared, or as its sources' bound it."""
        known = {
            key: (entry.range[0], entry.range[1] + (entry.kind == "date"))  # to that day's end
            for key, entry in self._entries.items()
            if entry.range
        }
        for name, derivation in self.derivations.items():
            known.update({name_key(flag): (0, 1) for flag, _ in derivation.flags})
            span: Range | None = (0, 1) if derivation.is_flag else None
            if derivation.arithmetic is not None:
                span = range_of(derivation.arithmetic, lambda own: known.get(name_key(own)))
            if span and span[0] < span[1]:
                known.setdefault(name_key(name), span)
        numbers = (name for name, own in self.derivations.items() if not own.levels)
        return {name: known[name_key(name)] for name in numbers if name_key(name) in known}

    def faults(self) -> Iterator[tuple[str, str]]:
        """Yield each derived column that no table could give, with the reason."""
        for name, derivation in self.derivations.items():
            if name_key(name) == PARTY:
                yield name, "That name stands for each party's own. Choose another."
            yield from ((name, fault) for fault in self._faults_of(derivation))

    def _faults_of(self, derivation: Derivation) -> Iterator[str]:
        if same := alike(derivation.levels, map(level_key, derivation.levels)):
            yield f"The levels {listed(same)} mean the same. Give each its own name."
        if PARTY in map(name_key, derivation.columns) and not self.entry(PARTY):
            yield (
                "A derived column cannot stand on the name of the party. Use party by itself, or "
                "add a column to each table and declare it in [columns]."
            )
        if isinstance(derivation.step, Recode):
            yield from self._faults_of_recode(derivation.step)
        as_levels: list[Expression] = []
        for left, relation, right in derivation.comparisons:
            if isinstance(left, Variable) and isinstance(right, str | Constant):
                value = right if isinstance(right, str) else f"{right.value:.15g}"
                if relation in ("==", "!="):
                    as_levels.append(left)
                    yield from self._unknown_value(left.name, value)
        as_numbers = list(derivation.expressions())
        for column in as_levels:
            as_numbers.remove(column)
        for name in (name for own in as_numbers for name in columns_in(own)):
            if (entry := self.entry(name)) and not self._holds_numbers(name, entry):
                yield (
                    f"{quoted(name)} holds levels, and stands where a number must. Compare it with "
                    f"a level, as in ({_written(name)} == {entry.levels[-1]!r}), which is 1 or 0."
                )

    def _faults_of_recode(self, recode: Recode) -> Iterator[str]:
        values = [value for value, _ in recode.places]
        if same := alike(values, map(level_key, values)):
            yield f"The value {quoted(same[0])} is listed twice. Keep it under one level."
        for value in values:
            yield from self._unknown_value(recode.column, value)
        levels = entry.levels if (entry := self.entry(recode.column)) else ()
        match = level_matcher(levels)
        listed_keys = {match(value) for value in values}
        unlisted = [level for level in levels if match(level) not in listed_keys]
        if unlisted and recode.rest is None:
            yield f"No new level takes {listed(unlisted)} of {quoted(recode.column)}. {TAKE_ALL}"

    def _unknown_value(self, name: str, value: str) -> Iterator[str]:
        if (entry := self.entry(name)) is None:
            return
        match, key = level_matcher(entry.levels), level_key(value)
        if entry.levels and match(value) not in map(match, entry.levels):
            yield (
                f"{quoted(value)} is not a level of {quoted(name)}, whose levels are "
                f"{listed(entry.levels)}. Name one of those."
            )
        is_answer = yes_no(key) is not None and entry.range in (None, (0, 1))
        if entry.kind == "number" and not (is_number(key) or is_answer):
            yield f"{quoted(name)} holds numbers. Compare it with one, as in {_written(name)} > 0."

    def _holds_numbers(self, name: str, entry: Entry) -> bool:
        is_flag = (derivation := self.find(name)) is not None and derivation.is_flag
        return is_flag or (not entry.codes and all(is_number(level_key(k)) for k in entry.levels))

    def conflicts(self, study: Study) -> Iterator[str]:
        """Yield each reason why an analysis cannot have the derived columns that it uses."""
        used = self.used_by(study)
        for name, derivation in used.items():
            yield from (f"In {quoted(name)}: {fault}" for fault in self._faults_of(derivation))
            if study.vertical and (derivation.comparisons or derivation.levels):
                yield (
                    f"With --vertical, a derived column can only be arithmetic, and {quoted(name)} "
                    "is not. Work it out in its party's table."
                )
            if study.privacy.adds_noise and derivation.comparisons:
                yield (
                    f"--privacy dp does not take the comparison in {quoted(name)}. Write it with "
                    "cut(age, [65]) or recode()."
                )
        if used and study.checks_disclosure:
            yield from self._risks(study, used)

    def _risks(self, study: Study, used: dict[str, Derivation]) -> Iterator[str]:
        """Yield each way in which derived columns would take an analysis past the check."""
        for name, derivation in used.items():
            for source in derivation.columns:
                entry = self.entry(source)
                if entry.kind == "identifier" if entry else is_named_as_person(source):
                    yield identifier_as_source(quoted(source), name)
            self._shape_of_column(name)  # in this order, no chain is recursed through
        for name in study.used_columns if study.features else used:
            if self._shape_of_column(name).is_aimable:
                yield f"The derived column {quoted(name)} {_AIMABLE}"
        # The check judges the steps that a term shows, and not those within a derived column.
        for name, expression in terms_of(study):
            for part in parts_of(expression):
                is_shown = shape_of(part, Shape.of_column).is_aimable
                if self.shape_of(part).is_aimable and not is_shown:
                    yield f"With its derived columns written out, {name} {_AIMABLE}"


TAKE_ALL = "List every value, or give the rest a level, as in other=... with three full stops."
_AIMABLE = (
    "has a high power, or a divisor, root or logarithm of a sum with constants, which could be "
    "aimed at one person. Write it out as a term of the formula or as the offset, where the "
    "disclosure check can judge it, or have each site add it to its table."
)


def identifier_as_source(source: str, name: str) -> str:
    return (
        f"{source} is taken for an identifier, and {quoted(name)} is derived from it, so a result "
        "could be aimed at one person. Leave it out, or if it is none, rename the column or give "
        "it another kind."
    )


def level_matcher(levels: Iterable[str]) -> Callable[[str], str]:
    """Return what a value is matched as among these levels, which may be a no and a yes."""
    match = matcher({yes_no(level_key(level)) for level in levels} == {True, False})
    return lambda value: match(level_key(value))


def terms_of(study: Study) -> Iterator[tuple[str, Expression]]:
    """Yield each factor of the formula and any offset, with the words that name it."""
    if formula := study.parsed_formula:
        for factor in filter(None, (formula.label, *formula.factors)):
            yield quoted(factor.name), factor.expressions[0]
    if offset := study.parsed_offset:
        yield "the offset", offset


def _written(name: str) -> str:
    return name if name.isidentifier() else f"`{name}`"


def _in_order(derivations: dict[str, Derivation]) -> dict[str, Derivation]:
    names = {name_key(name): name for name in derivations}
    sources = {
        name: [names[key] for key in map(name_key, derivation.columns) if key in names]
        for name, derivation in derivations.items()
    }
    try:
        order = list(graphlib.TopologicalSorter(sources).static_order())
    except graphlib.CycleError as error:
        first, *others = reversed(error.args[1])
        chain = ", which stands on ".join(map(quoted, others))
        cure = "Define one of them from the table's own columns"
        raise InputError(
            f"[derived] has a cycle: {quoted(first)} stands on {chain}. "
            f"{cure if others[1:] else 'Give it a name that no column of the table has'}."
        ) from None
    depths: dict[str, int] = {}
    for name in order:
        depths[name] = 1 + max(map(depths.__getitem__, sources[name]), default=0)
        if depths[name] > _DEEPEST:
            raise InputError(
                f"{quoted(name)} ends a chain of over {_DEEPEST} derived columns. Join some steps."
            )
    return {name: derivations[name] for name in order}
