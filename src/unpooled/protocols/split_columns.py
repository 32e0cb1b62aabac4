"""Joining the tables of parties that hold different columns of the same people.

Who sends what: each party tells the others its column names and how many ids it holds. Then the ids
are matched, by `matching.hidden` or `matching.revealed`; after the latter, the label's holder says
what each shared row is used for. Each party tells the others the levels of its columns, which a
model needs. For scoring with a frozen model, each says only whose columns of it it has.

Who learns what: what `matching.openings` declares, and each party's levels.

Assumes: as for the matching.
"""

from dataclasses import replace
from typing import Any, NamedTuple, Self

import msgspec
import numpy as np

from unpooled.arrays import Indices
from unpooled.errors import InputError
from unpooled.privacy.releases import ColumnNames, SplitColumns
from unpooled.protocols.agreement import agree
from unpooled.protocols.link import Unlinked, malformed
from unpooled.protocols.matching.hidden import match_in_secret
from unpooled.protocols.matching.revealed import shared_ids
from unpooled.protocols.matching.uses import (
    FEWEST_MATCHES,
    HELD_OUT,
    SCORED,
    TRAINED,
    USES,
    least_matches,
    uses_of,
)
from unpooled.protocols.party import Party
from unpooled.protocols.secure import Matched
from unpooled.schema.expansion import expanded
from unpooled.schema.id_forms import IdForm, refuse_different_forms
from unpooled.schema.keyed import KeyedTable, format_hint, named_columns
from unpooled.schema.owners import Owners
from unpooled.schema.party_table import PartyTable
from unpooled.schema.types import Schema
from unpooled.study.base import Study
from unpooled.tables.spelling import name_key
from unpooled.text import counted, listed, quoted


class _Offer(msgspec.Struct, frozen=True):
    names: tuple[str, ...]
    has_label: bool
    ids: int
    found: tuple[str, ...]
    form: IdForm


class _Standing(msgspec.Struct, frozen=True):
    party: str  # the one that had these columns in training
    ids: int
    form: IdForm


class SharedRows(NamedTuple):
    """One party's part of the shared rows that have some use.

    If a helper has `matched` them, the party does not know which they are. Its `table` then has all
    that could be among them. Otherwise it has just those, in the same order at every party.
    """

    table: PartyTable
    size: int
    matched: Matched | None = None

    def sample(self, size: int) -> Self:
        """Return so many of the rows, at most, and the same at every party."""
        if self.matched:  # the helper's order is a random one
            size = min(size, self.size)
            return self._replace(size=size, matched=self.matched._replace(size=size))
        rows = np.sort(np.random.RandomState(0).permutation(self.size)[:size])
        return self._replace(table=_taken(self.table, rows), size=len(rows))


class Joined(NamedTuple):
    """One party's part of the joined table."""

    own_study: Study  # as it bears on this party's own columns
    schema: Schema  # of all parties' columns, and of any terms
    owners: Owners
    training: SharedRows
    held_out: SharedRows
    to_score: SharedRows  # the rows whose scores or bands the label's holder gets
    ids_to_score: list[str]  # at the label's holder

    @property
    def holder(self) -> str:
        return self.owners.holder


async def join_columns(party: Party[Any], keyed: KeyedTable, holder_leads: bool = False) -> Joined:
    """Join the tables. `holder_leads` says that the label's holder alone is to get the model."""
    holder, smallest = await _agree_on_columns(party, keyed)
    if holder_leads or party.study.joint_scoring or party.study.gives_exact_scores:
        _check_holder(party, holder)
    rows, scored_ids = await _matched(party, keyed, holder, smallest)
    if (trained := rows[TRAINED].size) < FEWEST_MATCHES:
        raise InputError(f"Only {trained} shared ids have a label to train on.")
    alone = Party([party.name], keyed.study, Unlinked(party.name), party.listener)
    local = await agree(alone, rows[TRAINED].table)
    schema, owners = await _agree_on_schema(party, local.schema, holder)
    by_use = rows[TRAINED], rows[HELD_OUT], rows[SCORED]
    return Joined(keyed.study, schema, owners, *by_use, scored_ids)


async def join_for_scoring(
    party: Party[Any], keyed: KeyedTable, schema: Schema, owners: Owners, stands_for: str
) -> Joined:
    """Join new tables of a model's columns. Each stands for that of a party which trained it."""
    offer = _Standing(stands_for, len(keyed.ids), IdForm.of(keyed.ids, party.study.min_count))
    released = party.opening.release("header", _Standing, lambda: ColumnNames(offer))
    about = f"the number of ids and how they are written, and that it has {stands_for}'s columns"
    told = await party.opening.exchange("header", _Standing, released or offer, about)
    names = {theirs.party: name for name, theirs in zip(party.names, told, strict=True)}
    needed = dict.fromkeys([owners.holder, *owners.columns.values()])
    if len(names) < len(told) or not names.keys() >= needed.keys():
        pairs = (f"{name} has {own.party}'s" for name, own in zip(party.names, told, strict=True))
        raise InputError(
            f"The model needs the columns that {listed(needed, quote=False)} trained with, each at "
            f"one party. But {listed(pairs, quote=False)}. Give each party its own table."
        )
    refuse_different_forms({name: own.form for name, own in zip(party.names, told, strict=True)})
    _check_holder(party, (owners := owners.renamed(names)).holder)
    rows, scored_ids = await _matched(party, keyed, owners.holder, min(own.ids for own in told))
    by_use = rows[TRAINED], rows[HELD_OUT], rows[SCORED]
    return Joined(keyed.study, schema, owners, *by_use, scored_ids)


async def _matched(
    party: Party[Any], keyed: KeyedTable, holder: str, smallest: int
) -> tuple[dict[int, SharedRows], list[str]]:
    """Return the shared rows by use, and at the label's holder the ids that are to be scored."""
    ids = [id_.encode("utf-8", "surrogatepass") for id_ in keyed.ids]
    match = _match_in_secret if party.study.hides_matches else _match_openly
    shared, rows, scored = await match(party, keyed, ids, holder)
    source, own = keyed.party_table.table.source, counted(len(keyed.ids), "id")
    if shared < (least := least_matches(smallest, party.study)):
        few = "none" if least == 1 else f"under {least:,}"
        raise InputError(
            f"{source}: {few} of its {own} are shared by all parties. That is too few to go on "
            f"with. {format_hint(keyed.ids)}"
        )
    party.listener.note(f"{source}: {shared:,} of its {own} are shared by all parties.")
    return rows, [keyed.ids[row] for row in scored.tolist()]


class _Matching(NamedTuple):
    shared: int
    rows: dict[int, SharedRows]  # by use
    scored: Indices  # at the label's holder, its rows in the order of their scores


async def _match_in_secret(
    party: Party[Any], keyed: KeyedTable, ids: list[bytes], holder: str
) -> _Matching:
    table, uses = keyed.party_table, None
    if party.name == holder:
        by_id = np.array(sorted(range(len(ids)), key=ids.__getitem__), np.intp)
        uses = uses_of(_taken(table, by_id), party.study)[by_id.argsort()]
    found = await match_in_secret(party, ids, uses)
    rows = {
        use: SharedRows(_taken(table, found.rows[use][: None if own.size else 0]), own.size, own)
        for use, own in found.matched.items()
    }
    return _Matching(found.shared, rows, found.scored)


async def _match_openly(
    party: Party[Any], keyed: KeyedTable, ids: list[bytes], holder: str
) -> _Matching:
    place = {id_: row for row, id_ in enumerate(ids)}
    if not place.keys() >= set(found := await shared_ids(party, ids)):
        raise malformed(party.first)
    shared, scope = np.array([place[id_] for id_ in found], np.intp), party.latest
    uses = np.full(len(shared), TRAINED, np.uint8)
    if party.study.scores_jointly and party.name == holder:
        uses = uses_of(_taken(keyed.party_table, shared), party.study)
        sent = scope.release("scored", bytes, lambda: SplitColumns(uses.tobytes()))
        scope.send(party.others, "scored", sent, "which shared ids are held out, and which scored")
    elif party.study.scores_jointly:
        uses = np.frombuffer(await scope.receive(holder, "scored", bytes), np.uint8)
        if len(uses) != len(shared):
            raise malformed(holder)
    by_use = {use: shared[uses & use > 0] for use in USES}
    rows = {
        use: SharedRows(_taken(keyed.party_table, own), len(own)) for use, own in by_use.items()
    }
    return _Matching(len(shared), rows, by_use[SCORED])


def _taken(table: PartyTable, rows: Indices) -> PartyTable:
    return replace(table, table=table.table.take(rows))


async def _agree_on_columns(party: Party[Any], keyed: KeyedTable) -> tuple[str, int]:
    """Return the label's holder, and the fewest ids that a party has."""
    study, names = party.study, keyed.party_table.names
    form = IdForm.of(keyed.ids, study.min_count)
    offer = _Offer(names, keyed.holds_label, len(keyed.ids), keyed.found, form)
    released = party.opening.release("header", _Offer, lambda: ColumnNames(offer))
    about = f"the number of ids and how they are written, and the columns: {', '.join(names)}"
    told = dict(
        zip(
            party.names,
            await party.opening.exchange("header", _Offer, released or offer, about),
            strict=True,
        )
    )
    holders = [name for name, theirs in told.items() if theirs.has_label]
    if len(holders) > 1 or (not holders and (study.label or study.supervised)):
        who = f"{listed(holders, quote=False)} have" if holders else "No party has"
        raise InputError(
            f"{who} the label {quoted(study.label or '')}. Exactly one party must hold it."
        )
    owners: dict[str, str] = {}
    for name, theirs in told.items():
        for column in theirs.names:
            if (first := owners.setdefault(name_key(column), name)) != name:
                raise InputError(
                    f"{first} and {name} both have a column {quoted(column)}. Rename or remove one."
                )
    found = {column for theirs in told.values() for column in theirs.found}
    if absent := [column for column in named_columns(study) if column not in found]:
        raise InputError(
            f"The options name {listed(absent)}, which no party has. Check the spelling."
        )
    refuse_different_forms({name: theirs.form for name, theirs in told.items()})
    return (holders or party.names)[0], min(theirs.ids for theirs in told.values())


def _check_holder(party: Party[Any], holder: str) -> None:
    if holder not in party.online:
        chosen = ",".join([holder, *party.online[:-1]])
        raise InputError(
            f"Only {holder}, which holds the label, gets the scores or the leaves, so it must be "
            f"among those who compute. Write the plan with --compute {chosen}."
        )


async def _agree_on_schema(party: Party[Any], local: Schema, holder: str) -> tuple[Schema, Owners]:
    """Return the schema of all columns with the formula's terms, and each column's owner."""
    sent = party.latest.release("schema", Schema, lambda: SplitColumns(local))
    about = "the levels of this party's columns, and any classes"
    told = await party.latest.exchange("schema", Schema, sent or local, about)
    by_party = dict(zip(party.names, told, strict=True))
    columns = {column: name for name, schema in by_party.items() for column in schema.columns}
    if not columns:
        raise InputError("No party has a column besides the id and the label.")
    schema = Schema(features=tuple(columns), label=by_party[holder].label)
    owners = {name_key(column.name): name for column, name in columns.items()}
    return expanded(schema, party.study), Owners(holder, owners)
