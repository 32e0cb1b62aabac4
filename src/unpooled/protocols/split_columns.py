"""Joining the tables of parties that hold different columns of the same people.

Who sends what: each party tells the others its column names and how many ids it holds. The engine
finds the ids that all share. The label's holder says which of those are to be scored and not
trained on. Each party tells the others the levels of its columns, which a model needs.

Who learns what: the shared ids, and each party's levels.

Assumes: as for `protocols.secure`.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import msgspec
import numpy as np

from unpooled.arrays import Flags
from unpooled.errors import InputError
from unpooled.mpc.matching import Intersection
from unpooled.privacy.releases import ColumnNames, SplitColumns
from unpooled.protocols.agreement import AgreedTable, agree
from unpooled.protocols.link import Unlinked, malformed
from unpooled.protocols.party import Party
from unpooled.protocols.secure import on_spu
from unpooled.schema.folds import held_out
from unpooled.schema.keyed import KeyedTable, format_hint, named_columns
from unpooled.schema.party_table import PartyTable
from unpooled.schema.types import Schema
from unpooled.tables.spelling import name_key
from unpooled.text import counted, listed, quoted

_FEWEST_MATCHES = 10
_SMALLEST_SHARE = 0.02  # of the smallest party's ids


class _Offer(msgspec.Struct, frozen=True):
    names: tuple[str, ...]
    has_label: bool
    ids: int
    found: tuple[str, ...]


class Joined(NamedTuple):
    """One party's part of the joined table. Every party has the rows in the same order."""

    holder: str  # of the label
    schema: Schema  # of all parties' columns
    span: slice  # where this party's lie among them
    training: AgreedTable  # this party's columns of the rows to train on
    to_score: PartyTable  # and of the other rows
    ids_to_score: list[str]


async def join_columns(party: Party[Any], keyed: KeyedTable) -> Joined:
    holder, smallest = await _agree_on_columns(party, keyed)
    about = "masked ids, from which the engine finds those that all parties share"
    ids = sorted({id_.encode("utf-8", "surrogatepass") for id_ in keyed.ids})
    found = await on_spu(party, Intersection(ids=ids), list[bytes], about) if smallest else []
    shared = sorted(id_.decode("utf-8", "surrogatepass") for id_ in found)
    _check_matches(party, keyed, len(shared), smallest)
    place = {id_: row for row, id_ in enumerate(keyed.ids)}
    aligned = replace(
        keyed.party_table, table=keyed.party_table.table.take(np.array([place[i] for i in shared]))
    )
    scored = await _choose_scored(party, aligned, holder)
    alone = Party([party.name], keyed.study, Unlinked(party.name), party.listener)
    training = await agree(alone, aligned.keep(~scored))
    schema, span = await _agree_on_schema(party, training.schema, holder)
    ids_to_score = [id_ for id_, wanted in zip(shared, scored, strict=True) if wanted]
    return Joined(holder, schema, span, training, aligned.keep(scored), ids_to_score)


async def _agree_on_columns(party: Party[Any], keyed: KeyedTable) -> tuple[str, int]:
    """Return the label's holder, and the fewest ids that a party has."""
    study, names = party.study, keyed.party_table.names
    offer = _Offer(names, keyed.study.label is not None, len(keyed.ids), keyed.found)
    released = party.opening.release("header", _Offer, lambda: ColumnNames(offer))
    about = f"the number of ids, and the columns: {', '.join(names)}"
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
    return (holders or party.names)[0], min(theirs.ids for theirs in told.values())


def _check_matches(party: Party[Any], keyed: KeyedTable, matches: int, smallest: int) -> None:
    source = keyed.party_table.table.source
    said = (
        f"{source}: {matches:,} of its {counted(len(keyed.ids), 'id')} are shared by all parties."
    )
    if matches < max(_FEWEST_MATCHES, _SMALLEST_SHARE * smallest):
        raise InputError(f"{said} That is too few to train on. {format_hint(keyed.ids)}")
    party.listener.note(said)


async def _choose_scored(party: Party[Any], aligned: PartyTable, holder: str) -> Flags:
    """Mark the shared rows that are scored: those without a label, and those held out."""
    study = party.study
    if not study.scores_jointly:
        return np.zeros(aligned.n_rows, bool)
    if party.name == holder:
        scored = (
            np.zeros(aligned.n_rows, bool) if aligned.label is None else aligned.label.missing()
        )
        if study.holdout and not scored.all():
            scored[~scored] = held_out(int((~scored).sum()), study.holdout, study.seed)
        flags = party.latest.release("scored", bytes, lambda: SplitColumns(scored.tobytes()))
        party.latest.send(
            party.others, "scored", flags, "which shared ids are scored, not trained on"
        )
    else:
        scored = np.frombuffer(await party.latest.receive(holder, "scored", bytes), np.uint8) > 0
        if len(scored) != aligned.n_rows:
            raise malformed(holder)
    if (~scored).sum() < _FEWEST_MATCHES:
        raise InputError(f"Only {int((~scored).sum())} shared ids have a label to train on.")
    return scored


async def _agree_on_schema(party: Party[Any], local: Schema, holder: str) -> tuple[Schema, slice]:
    """Return the schema of all columns, and where this party's lie in it."""
    sent = party.latest.release("schema", Schema, lambda: SplitColumns(local))
    about = "the levels of this party's columns, and any classes"
    told = await party.latest.exchange("schema", Schema, sent or local, about)
    start = sum(schema.width for schema in told[: party.index])
    features = tuple(feature for schema in told for feature in schema.features)
    label = told[party.names.index(holder)].label
    return Schema(features=features, label=label), slice(start, start + local.width)
