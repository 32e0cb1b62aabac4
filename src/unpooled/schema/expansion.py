"""From agreed columns to a formula's terms. Categories are coded as in R and patsy."""

import itertools
import math
from collections.abc import Iterator, Sequence
from functools import reduce
from typing import TypeVar

import msgspec

from unpooled.errors import InputError
from unpooled.formula.nodes import Expression, Level, Operation, Variable, columns_in
from unpooled.formula.terms import Factor
from unpooled.schema.levels import matcher
from unpooled.schema.party_table import declared
from unpooled.schema.types import Block, Category, Feature, Number, Schema, Term
from unpooled.study.base import PARTY, Study
from unpooled.tables.spelling import level_key, name_key
from unpooled.text import listed, quoted

MOST_COLUMNS = 5000

_Coding = dict[Factor, bool]  # the categories in a product, and whether each has all its levels


S = TypeVar("S", bound=Study)


def with_party_levels(study: S, parties: Sequence[str]) -> S:
    """For tables whose column "party" was added. Its levels are no secret, however few the rows."""
    return msgspec.structs.replace(study, levels={**study.levels, PARTY: tuple(parties)})


def expanded(schema: Schema, study: Study) -> Schema:
    """With the study's reference levels, terms and offset. `schema` has the agreed columns."""
    if any(isinstance(own, Block) for own in schema.features):
        return schema
    columns = {
        name_key(own.name): _with_reference(own, study)
        for own in schema.features
        if not isinstance(own, Block)
    }
    for name in study.reference:
        if not isinstance(columns.get(name_key(name)), Category):
            raise InputError(
                f"--reference names {quoted(name)}, which is not a column of levels in this "
                "model. If its numbers are codes, put it in C() or --categorical."
            )
    formula, offset = study.parsed_formula, study.parsed_offset
    features: Sequence[Feature] = tuple(columns.values())
    label = schema.label
    if formula is not None and not formula.is_plain:
        features = tuple(_Expansion(columns, formula.intercept).features(formula.terms))
        if formula.label and not formula.label.column:
            label = msgspec.structs.replace(label, expression=formula.label.expressions[0])
    sources = [*columns.values()] if any(isinstance(own, Term) for own in features) else []
    return Schema(
        features=tuple(features),
        label=label,
        sources=tuple(sources) or msgspec.UNSET,
        offset=msgspec.UNSET if offset is None else offset,
    )


def _with_reference(column: Number | Category, study: Study) -> Number | Category:
    chosen = declared(study.reference, column.name)
    given = chosen or next(iter(declared(study.levels, column.name) or ()), None)
    if given is None or not isinstance(column, Category):
        return column
    if (key := matcher(column.yes_no)(level_key(given))) not in column.keys:
        raise InputError(
            f"--reference names the level {quoted(given)} of {quoted(column.name)}, whose levels "
            f"are {listed(column.levels) or 'all rare'}. Check its spelling; a level that no party "
            f"holds {study.min_count} times must be declared with --levels."
        )
    pinned = True if chosen else msgspec.UNSET
    return msgspec.structs.replace(column, reference=column.keys.index(key), pinned=pinned)


class _Expansion:
    def __init__(self, columns: dict[str, Number | Category], intercept: bool) -> None:
        self._columns, self._intercept = columns, intercept
        # For each set of numeric factors, the sets of categories whose products are spanned.
        self._spanned: set[tuple[frozenset[Factor], frozenset[Factor]]] = set()
        if intercept:
            self._spanned.add((frozenset(), frozenset()))
        self._width = 0

    def features(self, terms: Sequence[Sequence[Factor]]) -> Iterator[Number | Category]:
        found = [own for term in terms for own in self._features_of(term)]
        for own in {own.name: own for own in found}.values():
            yield self._column(own.name) if isinstance(own, Category) else own

    def _features_of(self, term: Sequence[Factor]) -> Iterator[Number | Category]:
        for factor in term:
            for name in columns_in(factor.expressions[0]):
                if isinstance(self._column(name), Category) and not factor.column:
                    raise InputError(
                        f"--formula takes {quoted(name)} as a number in {quoted(factor.name)}, but "
                        "it holds levels. Use the column by itself."
                    )
        categories = [f for f in term if f.column and isinstance(self._column(f.name), Category)]
        for coding in self._codings(frozenset(term) - set(categories), categories):
            factors = [factor for factor in term if factor in coding or factor not in categories]
            if len(term) == 1 and term[0].column and (self._intercept or not categories):
                yield self._column(term[0].name)
                continue
            choices = [self._choices(factor, coding.get(factor)) for factor in factors]
            self._width += math.prod(map(len, choices))
            if self._width > MOST_COLUMNS:
                raise InputError(f"--formula gives over {MOST_COLUMNS:,} columns. Use fewer terms.")
            for product in itertools.product(*choices):
                names, parts = zip(*product, strict=True)
                expression = reduce(lambda left, right: Operation("*", (left, right)), parts)
                yield Term(name=":".join(names), expression=expression)

    def _codings(self, numbers: frozenset[Factor], categories: list[Factor]) -> list[_Coding]:
        """The products that a term adds to those before it, joined where a full coding can."""
        if len(categories) > 8:
            raise InputError("--formula has a product of over 8 categories. Use fewer.")
        codings: list[_Coding] = []
        for size in range(len(categories) + 1):
            for subset in itertools.combinations(categories, size):
                if (numbers, frozenset(subset)) not in self._spanned:
                    self._spanned.add((numbers, frozenset(subset)))
                    codings.append(dict.fromkeys(subset, False))
        while True:
            for short, long in itertools.combinations(codings, 2):
                if len(long) == len(short) + 1 and short.items() <= long.items():
                    long |= dict.fromkeys(long.keys() - short.keys(), True)
                    codings.remove(short)
                    break
            else:
                return codings

    def _choices(self, factor: Factor, full: bool | None) -> list[tuple[str, Expression]]:
        if full is None:
            if factor.column:
                return [(name := self._column(factor.name).name, Variable(name))]
            if len(factor.expressions) == 1:
                return [(factor.name, factor.expressions[0])]
            return [(f"{factor.name}[{k}]", own) for k, own in enumerate(factor.expressions, 1)]
        category = self._column(factor.name)
        assert isinstance(category, Category)
        reference = None if full else category.reference or 0
        if reference is not None:  # so the main effect must keep to the same one
            pinned = msgspec.structs.replace(category, reference=reference, pinned=True)
            self._columns[name_key(category.name)] = pinned
        names = enumerate(category.encoded_names())
        return [(name, Level(category.name, k)) for k, name in names if k != reference]

    def _column(self, name: str) -> Number | Category:
        if (column := self._columns.get(name_key(name))) is None:
            raise InputError(f"--formula names {quoted(name)}, which is empty at every party.")
        return column
