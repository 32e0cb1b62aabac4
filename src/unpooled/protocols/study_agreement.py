"""One agreement for all analyses of a study file, on what its data dictionary leaves open.

Who sends what: every party sends the first one the columns of each analysis, and that one passes
all lists on. For analyses with a column that the dictionary does not settle, the same follows for
classes and levels. A party that does not compute waits for neither if it has nothing to learn.

Who learns what: as in `agreement`, for each analysis that the dictionary does not settle. Of the
others, only whether each party takes part, and the labels of any column that is read by its codes.

Assumes: parties follow the protocol.
"""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, TypeVar

from unpooled.errors import InputError
from unpooled.privacy.releases import ColumnNames, LevelNames
from unpooled.protocols.agreement import (
    AgreedTable,
    Names,
    joint_schema,
    names_held,
    names_in_words,
)
from unpooled.protocols.analyses import Abandoned
from unpooled.protocols.link import malformed
from unpooled.protocols.masked_sum import share_masks
from unpooled.protocols.party import Party
from unpooled.protocols.sampling import choose_holdout
from unpooled.schema.dictionary import Dictionary, declared_schema, in_its_terms, undeclared
from unpooled.schema.expansion import with_party_levels
from unpooled.schema.matching import ColumnList, column_list_of, joint_kinds, match_columns
from unpooled.schema.party_table import PartyTable
from unpooled.schema.rare_classes import with_named_classes

T = TypeVar("T")

_Headers = dict[str, ColumnList]
_Names = dict[str, Names]


class _Analysis:
    """One analysis on its way through the agreement. An error ends it, and no other."""

    def __init__(self, party: Party[Any], table: PartyTable, dictionary: Dictionary) -> None:
        out = choose_holdout(party, table.n_rows)
        self.party, self.local, self.dictionary = party, table.keep(~out), dictionary
        self.held_out = table.keep(out) if party.study.holdout else None
        self.header = in_its_terms(column_list_of(self.local, party.study), party.study, dictionary)
        self.study = party.study
        if self.header.named_party:
            self.study = with_party_levels(party.study, party.names)
        self.is_settled = _is_settled(self.header, party, dictionary)
        self.names: Names | None = None
        self.error: InputError | Abandoned | None = None

    def hear_headers(self, headers: Mapping[str, ColumnList | None]) -> None:
        try:
            self.headers = _of_all(headers)
            match_columns(self.headers, self.study)
            if not self.is_settled:
                named = self.header.form == "table"
                self.kinds = joint_kinds(self.headers, self.party.listener.warn) if named else {}
        except (InputError, Abandoned) as error:
            self.error = error

    def name_levels(self) -> None:
        try:
            self.names = names_held(self.party, self.study, self.local, self.kinds)
        except InputError as error:
            self.error = error

    def table(self, told: Mapping[str, Names | None]) -> AgreedTable:
        if self.error:
            raise self.error
        if self.is_settled:
            schema = declared_schema(self.header, self.study, self.dictionary)
        else:
            names = list(_of_all(told).values())
            schema = joint_schema(self.party, self.study, self.headers, self.kinds, names)
        local = with_named_classes(self.local, schema.label, self.study, self.party.listener.warn)
        return AgreedTable(schema, self.header.form, local, self.held_out)


async def agree_on_all(
    party: Party[Any],
    parties: Mapping[str, Party[Any]],
    tables: Mapping[str, PartyTable],
    dictionary: Dictionary,
) -> dict[str, Callable[[], AgreedTable]]:
    """Agree on every analysis that has a table here.

    Return, for each, a call that gives its agreed table or raises why there is none.
    """
    if not party.study.privacy.uses_engine:
        await share_masks(party)
        for in_analysis in parties.values():
            in_analysis.masks = party.masks
    analyses = {name: _Analysis(parties[name], table, dictionary) for name, table in tables.items()}

    def must_hear(name: str, headers: _Headers) -> bool:
        settled = (
            k in parties and _is_settled(h, parties[k], dictionary) for k, h in headers.items()
        )
        return name in party.online or not all(settled)

    lists = {name: analysis.header for name, analysis in analyses.items()}
    released = party.opening.release("header", _Headers, lambda: ColumnNames(lists)) or {}
    about = "; ".join(f"of {name}, {_in_words(analysis)}" for name, analysis in analyses.items())
    headers = await _pooled(party, "header", _Headers, released, f"the columns {about}", must_hear)
    for name, analysis in analyses.items() if headers else ():
        analysis.hear_headers({sender: told.get(name) for sender, told in headers.items()})

    # A party that is here has the same list as every other, since all have heard the same.
    unsettled = {
        k: analysis
        for k, analysis in analyses.items()
        if not (analysis.is_settled or analysis.error)
    }
    names: dict[str, _Names] = {}
    if unsettled:
        for analysis in unsettled.values():
            analysis.name_levels()
        held = {name: analysis.names for name, analysis in unsettled.items() if analysis.names}
        held = party.opening.release("names", _Names, lambda: LevelNames(held)) or {}
        about = "; ".join(f"for {name}, {names_in_words(levels)}" for name, levels in held.items())
        names = await _pooled(party, "names", _Names, held, about or "no names", lambda *_: True)
    return {
        name: partial(analysis.table, {sender: told.get(name) for sender, told in names.items()})
        for name, analysis in analyses.items()
    }


async def _pooled(
    party: Party[Any],
    tag: str,
    kind: Any,
    local: dict[str, T],
    about: str,
    must_hear: Callable[[str, dict[str, T]], bool],
) -> dict[str, dict[str, T]]:
    """Exchange what each party says of each analysis through the first; {} if it need not hear."""
    scope = party.opening
    if party.leads:
        told = await scope.receive_from_others(tag, kind)
        told.insert(party.index, local)
        pairs = zip(party.names, told, strict=True)
        hearers = [name for name, theirs in pairs if name != party.name and must_hear(name, theirs)]
        scope.send(hearers, tag, told, f"{about}; with what the others said of the same")
    else:
        scope.send([party.first], tag, local, f"for all parties, {about}")
        if not must_hear(party.name, local):
            return {}
        if len(told := await scope.receive(party.first, tag, list[kind])) != len(party.names):
            raise malformed(party.first)
    return dict(zip(party.names, told, strict=True))


def _is_settled(header: ColumnList, party: Party[Any], dictionary: Dictionary) -> bool:
    lacking = undeclared(party.study, dictionary, header.names, header.named_party)
    return header.form == "table" and not lacking


def _of_all(told: Mapping[str, T | None]) -> dict[str, T]:
    for name, message in told.items():
        if message is None:
            raise Abandoned(name)
    return {name: message for name, message in told.items() if message is not None}


def _in_words(analysis: _Analysis) -> str:
    header = analysis.header
    if analysis.is_settled:
        return f"as the dictionary declares them{header.labels_in_words}"
    pairs = zip(header.names, header.kinds, strict=True)
    columns = ", ".join(f"{name} ({kind})" for name, kind in pairs) or f"{header.width} unnamed"
    return columns + header.labels_in_words
