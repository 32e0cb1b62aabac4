"""Joining the tables of parties that hold different columns of the same people.

Who sends what: each party tells the others its column names and how many ids it holds. The engine
finds the ids that all share. The label's holder says which of those are held out, and which
have no label. Each party tells the others the levels of its columns, which a model needs.

Who learns what: the shared ids with the use of each, and each party's levels.

Assumes: as for `protocols.secure`.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import msgspec
import numpy as np

from unpooled.arrays import Flags, Indices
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
from unpooled.study.base import Study
from unpooled.tables.spelling import name_key
from unpooled.text import counted, listed, quoted

_FEWEST_MATCHES = 10
_SMALLEST_SHARE = 0.02  # of the smallest party's ids
_TRAINED, _HELD_OUT, _UNLABELLED = range(3)  # the uses of a shared row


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
    held_out: PartyTable
    to_score: PartyTable  # the rows whose scores or bands the label's holder gets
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
    uses = await _choose_uses(party, aligned, holder)
    scored = _scored(party.study, uses)
    alone = Party([party.name], keyed.study, Unlinked(party.name), party.listener)
    training = await agree(alone, aligned.keep(uses == _TRAINED))
    schema, span = await _agree_on_schema(party, training.schema, holder)
    ids_to_score = [id_ for id_, wanted in zip(shared, scored, strict=True) if wanted]
    held = aligned.keep(uses == _HELD_OUT)
    return Joined(holder, schema, span, training, held, aligned.keep(scored), ids_to_score)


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


async def _choose_uses(party: Party[Any], aligned: PartyTable, holder: str) -> Indices:
    """Return for each shared row whether it is trained on, held out or has no label."""
    study, uses = party.study, np.full(aligned.n_rows, _TRAINED, np.uint8)
    if study.scores_jointly and party.name == holder:
        if aligned.label is not None:
            uses[aligned.label.missing()] = _UNLABELLED
        if study.holdout and len(labelled := np.flatnonzero(uses == _TRAINED)):
            uses[labelled[held_out(len(labelled), study.holdout, study.seed)]] = _HELD_OUT
        sent = party.latest.release("scored", bytes, lambda: SplitColumns(uses.tobytes()))
        about = "which shared ids are held out, and which have no label"
        party.latest.send(party.others, "scored", sent, about)
    elif study.scores_jointly:
        uses = np.frombuffer(await party.latest.receive(holder, "scored", bytes), np.uint8)
        if len(uses) != aligned.n_rows or uses.max() > _UNLABELLED:
            raise malformed(holder)
    if (trained := int((uses == _TRAINED).sum())) < _FEWEST_MATCHES:
        raise InputError(f"Only {trained} shared ids have a label to train on.")
    return uses.astype(np.intp)


def _scored(study: Study, uses: Indices) -> Flags:
    """Mark the rows to score. A model that has no label scores the rows that it was trained on."""
    if not study.supervised:
        return np.full(len(uses), study.joint_scoring)
    if study.gives_exact_scores:
        return np.asarray(uses != _TRAINED)
    return np.asarray((uses == _UNLABELLED) & study.joint_scoring)


async def _agree_on_schema(party: Party[Any], local: Schema, holder: str) -> tuple[Schema, slice]:
    """Return the schema of all columns, and where this party's lie in it."""
    sent = party.latest.release("schema", Schema, lambda: SplitColumns(local))
    about = "the levels of this party's columns, and any classes"
    told = await party.latest.exchange("schema", Schema, sent or local, about)
    start = sum(schema.width for schema in told[: party.index])
    features = tuple(feature for schema in told for feature in schema.features)
    label = told[party.names.index(holder)].label
    return Schema(features=features, label=label), slice(start, start + local.width)
