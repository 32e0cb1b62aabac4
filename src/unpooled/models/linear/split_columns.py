"""Parties that hold different columns of the same people.

Who sends what: each party tells the others its column names and how many ids it holds. The engine
finds the ids that all share. The label's holder says which of those are to be scored and not
trained on. Each party tells the others the levels of its columns, which the model
needs. The engine trains, and adds up the partial scores for the label's holder.

Who learns what: the shared ids, each party's levels, and the model. The label's
holder also learns the joint scores. No residual or partial score is ever shown in training: clear
residuals give away every label, and clear partial scores a party's columns.

Assumes: as for `secure`.
"""

from dataclasses import replace
from typing import TYPE_CHECKING, cast

import msgspec
import numpy as np

from unpooled.arrays import Flags, Floats
from unpooled.errors import InputError
from unpooled.evidence import Local
from unpooled.models.family import FittedModel, JointScores
from unpooled.models.linear.options import LinearStudy
from unpooled.models.linear.predictor import LinearPredictor
from unpooled.models.linear.secure.fit import concluded
from unpooled.models.linear.secure.inputs import OwnPart
from unpooled.models.linear.secure.protocol import train_in_secret
from unpooled.models.linear.unscaled import UnscaledRows
from unpooled.mpc.matching import Intersection, ScoreSum, partial_scores
from unpooled.privacy.releases import ColumnNames, SplitColumns
from unpooled.protocols.agreement import agree
from unpooled.protocols.link import Unlinked, malformed
from unpooled.protocols.party import Party
from unpooled.protocols.secure import on_spu, securely_for
from unpooled.schema.encode import encode
from unpooled.schema.folds import held_out
from unpooled.schema.keyed import KeyedTable, format_hint, named_columns
from unpooled.schema.party_table import PartyTable
from unpooled.schema.targets import labels_of
from unpooled.schema.types import Label, Schema
from unpooled.stats.links import LinkFunction
from unpooled.stats.scoring import exact_metrics
from unpooled.stats.tallies import Scored
from unpooled.tables.spelling import name_key
from unpooled.text import counted, listed, quoted

if TYPE_CHECKING:
    from unpooled.models.linear.family import LinearFamily

_FEWEST_MATCHES = 10
_SMALLEST_SHARE = 0.02  # of the smallest party's ids


class _Offer(msgspec.Struct, frozen=True):
    names: tuple[str, ...]
    has_label: bool
    ids: int
    found: tuple[str, ...]


async def fit_split_columns(
    party: Party[LinearStudy], keyed: KeyedTable, family: "LinearFamily"
) -> FittedModel:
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

    alone = Party(
        [party.name], cast(LinearStudy, keyed.study), Unlinked(party.name), party.listener
    )
    own = await agree(alone, aligned.keep(~scored))
    schema, span = await _agree_on_schema(party, own.schema, holder)
    rows = UnscaledRows.of(own, alone.study, party.listener.warn)
    labels = rows.labels if party.name == holder else None
    part = OwnPart(rows.table.source, rows.features, labels, span)
    fit = await train_in_secret(party, family, schema, own.form, part)
    result = concluded(party, family, fit, float(rows.labels.std()))
    if not scored.any():
        if party.study.joint_scoring:
            party.listener.warn("Every shared id has a label, so none was left to score.")
        return result

    rest, schema, weights = aligned.keep(scored), fit.predictor.schema, fit.predictor.weights
    partial = partial_scores(_own_scores(party, rest, own.schema, fit.predictor))
    about = "secret shares of the partial scores, for the label's holder"
    total = await securely_for(party, holder, ScoreSum(), partial, np.ndarray, about)
    if total is None:
        return result
    total += weights[:, -1]
    ids_scored = [id_ for id_, wanted in zip(shared, scored, strict=True) if wanted]
    scores = JointScores(ids_scored, (total + schema.label.centre).tolist())
    local = _validated(party, rest, schema.label, total, family.link)
    return result._replace(scores=scores, local=local)


def _own_scores(
    party: Party[LinearStudy], rest: PartyTable, own: Schema, predictor: LinearPredictor
) -> Floats:
    """The part of each score that comes from this party's columns."""
    names, scores = own.features, np.zeros((rest.n_rows, len(predictor.weights)))
    held = {getattr(feature, "name", None) for feature in names}
    for feature, span in predictor.schema.spans():
        if getattr(feature, "name", None) in held:
            alone = Schema(features=(feature,), label=own.label)
            scores += encode(rest.table, alone, party.listener.warn) @ predictor.weights[:, span].T
    return scores


async def _agree_on_columns(party: Party[LinearStudy], keyed: KeyedTable) -> tuple[str, int]:
    """Gives the label's holder, and the fewest ids that a party has."""
    study, names = party.study, keyed.party_table.names
    mine = _Offer(names, keyed.study.label is not None, len(keyed.ids), keyed.found)
    own = party.opening.release("header", _Offer, lambda: ColumnNames(mine))
    about = f"the number of ids, and the columns: {', '.join(names)}"
    told = dict(
        zip(
            party.names,
            await party.opening.exchange("header", _Offer, own or mine, about),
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


def _check_matches(
    party: Party[LinearStudy], keyed: KeyedTable, matches: int, smallest: int
) -> None:
    source = keyed.party_table.table.source
    said = (
        f"{source}: {matches:,} of its {counted(len(keyed.ids), 'id')} are shared by all parties."
    )
    if matches < max(_FEWEST_MATCHES, _SMALLEST_SHARE * smallest):
        raise InputError(f"{said} That is too few to train on. {format_hint(keyed.ids)}")
    party.listener.note(said)


async def _choose_scored(party: Party[LinearStudy], aligned: PartyTable, holder: str) -> Flags:
    """The shared rows to score and not to train on: those without a label, and those held out."""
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


async def _agree_on_schema(
    party: Party[LinearStudy], own: Schema, holder: str
) -> tuple[Schema, slice]:
    """The schema of all columns, and where this party's lie in it."""
    sent = party.latest.release("schema", Schema, lambda: SplitColumns(own))
    about = "the levels of this party's columns, and any classes"
    told = await party.latest.exchange("schema", Schema, sent or own, about)
    start = sum(schema.width for schema in told[: party.index])
    features = tuple(feature for schema in told for feature in schema.features)
    label = told[party.names.index(holder)].label
    return Schema(features=features, label=label), slice(start, start + own.width)


def _validated(
    party: Party[LinearStudy], rest: PartyTable, label: Label, scores: Floats, link: LinkFunction
) -> Local | None:
    """The label's holder can measure the model on the held-out rows by itself."""
    if rest.label is None or not (labelled := ~rest.label.missing()).any():
        return None
    truth = labels_of(rest.keep(labelled), label, party.study, party.listener.warn) - label.centre
    found = exact_metrics(Scored(scores[labelled].T, truth), len(label.classes), link)
    return Local(len(truth), True, found, {}, None)
