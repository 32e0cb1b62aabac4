"""A linear model on split columns, once `protocols.split_columns` has joined them.

Who sends what: the engine trains. Each party then works out its part of the scores, which goes to
`protocols.split_validation` for the held-out rows, and to `protocols.score_bands` for the rest.

Who learns what: the model and its metrics. The label's holder also learns the bands of the ids that
have no label. No residual or partial score is ever shown in training: clear residuals give away
every label, and clear partial scores a party's columns.

Assumes: as for `protocols.secure`.
"""

from itertools import compress
from typing import cast

import msgspec
import numpy as np

from unpooled.arrays import Floats, Indices
from unpooled.evidence import Validation
from unpooled.models.family import FittedModel, JointScores
from unpooled.models.linear.base import LinearModel
from unpooled.models.linear.extras import extras_of, refuse_far_offsets
from unpooled.models.linear.options import LinearStudy
from unpooled.models.linear.predictor import LinearPredictor
from unpooled.models.linear.secure.fit import cell_flags, concluded, part_values
from unpooled.models.linear.secure.inputs import PartyRows, SplitPart
from unpooled.models.linear.secure.protocol import train_in_secret
from unpooled.models.linear.secure.structure import reference_cells, sharp_parts
from unpooled.protocols.party import Party
from unpooled.protocols.score_bands import find_bands, place_in_bands, sample_size
from unpooled.protocols.secure import securely_for
from unpooled.protocols.split_columns import Joined, SharedRows, join_columns
from unpooled.protocols.split_scores import ScoreSum, partial_scores
from unpooled.protocols.split_validation import validate_split_columns
from unpooled.schema.encode import Warn, encode, offsets_of, unscaled
from unpooled.schema.keyed import KeyedTable
from unpooled.schema.targets import labels_of
from unpooled.stats.links import IDENTITY, LinkFunction
from unpooled.text import counted, listed


async def fit_split_columns(
    party: Party[LinearStudy], keyed: KeyedTable, family: LinearModel
) -> FittedModel:
    joined = await join_columns(party, keyed)
    part = _own_part(party, joined, cast(LinearStudy, keyed.study), family)
    fit = await train_in_secret(party, family, joined.schema, "table", part)
    if party.study.holdout:
        validation = await _validated(party, joined, fit.predictor, family.link)
        fit = fit._replace(evidence=msgspec.structs.replace(fit.evidence, validation=validation))
    result = concluded(party, family, fit, 0.0 if part.labels is None else float(part.labels.std()))
    if not joined.to_score.size:
        if party.study.joint_scoring:
            party.listener.warn("Every shared id has a label, so none was left to score.")
        return result
    scoring = _exact_scores if party.study.gives_exact_scores else _banded_scores
    return result._replace(scores=await scoring(party, joined, fit.predictor))


def _own_part(
    party: Party[LinearStudy], joined: Joined, own_study: LinearStudy, family: LinearModel
) -> PartyRows:
    """Encode this party's columns of the rows that may be trained on."""
    study, schema, (local, size, matched) = party.study, joined.schema, joined.training
    own, parts = joined.part_of(schema, party.name)[0], list(sharp_parts(study, schema))
    features, labels = np.empty((local.n_rows, 0)), None
    if own.features:
        features = np.asarray(unscaled(local.table, own, party.listener.warn))
    if party.name == joined.holder:
        labels = labels_of(local, schema.label, own_study, party.listener.warn)
        if family.link is not IDENTITY:
            refuse_far_offsets(local, own)
    own_parts = {k: part for k, part in enumerate(parts) if joined.owner_of(part) == party.name}
    extras = {**extras_of(local, own, own_study), **part_values(local.table, study, own_parts)}
    cells = None
    if all_cells := list(reference_cells(study, schema)):
        is_own = [joined.owner_of(cell) == party.name for cell in all_cells]
        cells = np.zeros((local.n_rows, len(all_cells)))
        if any(is_own):
            cells[:, is_own] = cell_flags(local.table, own, list(compress(all_cells, is_own)))
    columns = [feature for feature in schema.features for _ in range(feature.width)]
    owners = [party.names.index(joined.owner_of(column)) for column in (*columns, *parts)]
    split = SplitPart(party.index, party.names.index(joined.holder), owners, size, matched)
    return PartyRows(local.table.source, features, labels, split, extras, cells)


async def _validated(
    party: Party[LinearStudy], joined: Joined, predictor: LinearPredictor, link: LinkFunction
) -> Validation | None:
    held, label, warn = joined.held_out, predictor.schema.label, party.listener.warn
    if not held.size:
        warn("No shared id was held out, so there are no metrics. Raise --holdout.")
        return None
    part, truth = _part_of_scores(party, joined, held, predictor, warn), None
    if party.name == joined.holder:
        truth = labels_of(held.table, label, party.study, warn) - label.centre
    return await validate_split_columns(party, part, truth, len(label.classes), link, held.matched)


async def _exact_scores(
    party: Party[LinearStudy], joined: Joined, predictor: LinearPredictor
) -> JointScores | None:
    part = _part_of_scores(party, joined, joined.to_score, predictor, party.listener.warn)
    inputs, about = partial_scores(part), "secret shares of its part of the scores"
    matched = joined.to_score.matched
    total = await securely_for(party, joined.holder, ScoreSum(), inputs, np.ndarray, about, matched)
    return None if total is None else _by_id(joined, total + predictor.schema.label.centre)


async def _banded_scores(
    party: Party[LinearStudy], joined: Joined, predictor: LinearPredictor
) -> JointScores | None:
    study, label, warn = party.study, predictor.schema.label, party.listener.warn
    sample = joined.training.sample(sample_size(study))
    trained = _part_of_scores(party, joined, sample, predictor, lambda _: None)
    bands = await find_bands(party, joined.holder, trained, sample.matched)
    part = _part_of_scores(party, joined, joined.to_score, predictor, warn)
    places = await place_in_bands(party, joined.holder, part, bands, joined.to_score.matched)
    if bands is None or places is None:
        return None
    # With several classes, the predicted one gets its lead as its score, and the others 0.
    outputs, (classes, medians) = part.shape[1], np.array(bands.medians).T
    medians = np.abs(medians) if outputs > 1 else medians
    typical = np.eye(outputs)[classes.astype(np.intp)] * medians[:, np.newaxis] + label.centre
    predicted = classes if outputs > 1 else medians > 0
    if unused := [name for code, name in enumerate(label.classes) if code not in predicted]:
        warn(
            f"No band predicts {listed(unused)}, since the model predicts it for fewer than "
            f"{counted(study.min_count, 'training row')} of the {sample.size:,} that set the "
            "bands. Such a row gets a neighbouring band. Try --class-weight balanced."
        )
    return _by_id(joined, typical[places], places + 1)


def _by_id(joined: Joined, scores: Floats, bands: Indices | None = None) -> JointScores:
    ids = joined.ids_to_score
    order = sorted(range(len(ids)), key=ids.__getitem__)
    return JointScores(
        sorted(ids), scores[order].tolist(), None if bands is None else bands[order].tolist()
    )


def _part_of_scores(
    party: Party[LinearStudy],
    joined: Joined,
    rows: SharedRows,
    predictor: LinearPredictor,
    warn: Warn,
) -> Floats:
    """Return what this party's columns add to each score. The label's holder adds the rest."""
    (own, places), table = joined.part_of(predictor.schema, party.name), rows.table.table
    scores = np.tile(predictor.weights[:, -1] * (party.name == joined.holder), (table.n_rows, 1))
    if own.features:
        scores += encode(table, own, warn) @ predictor.weights[:, places].T
    offsets = offsets_of(table, own)
    return scores if offsets is None else scores + offsets[:, np.newaxis]
