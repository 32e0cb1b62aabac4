"""What follows the training of any model on split columns: its metrics, bands and scores.

Who sends what: each party hands in its part of the scores, to `protocols.split_validation` for the
held-out rows, and to `protocols.score_bands` for a sample of the training rows and for those to
score.

Who learns what: all learn the metrics. For the bands, see `protocols.score_bands`.

Assumes: as for `protocols.secure`.
"""

import secrets
from collections.abc import Callable
from functools import partial, singledispatch
from typing import Any, TypeAlias

import msgspec
import numpy as np

from unpooled.arrays import Floats, Indices
from unpooled.errors import InputError
from unpooled.evidence import Local, Metrics, Validation
from unpooled.models.family import Family, FittedModel, JointScores
from unpooled.models.predictor import Predictor
from unpooled.models.split_model import Scoring
from unpooled.protocols.agreement import agree
from unpooled.protocols.masked_sum import share_masks
from unpooled.protocols.party import Party, party_alone
from unpooled.protocols.score_bands import Bands, find_bands, place_in_bands, sample_size
from unpooled.protocols.secure import securely_for
from unpooled.protocols.split_columns import Joined, SharedRows
from unpooled.protocols.split_scores import Part, ScoreSum
from unpooled.protocols.split_validation import validate_split_columns
from unpooled.schema.encode import Warn
from unpooled.schema.targets import labels_of
from unpooled.schema.types import Label
from unpooled.stats.links import LinkFunction
from unpooled.text import counted, listed

PartOf: TypeAlias = Callable[[SharedRows, Warn], Part]  # this party's, of those rows' scores


@singledispatch
def part_of_scores(
    predictor: Predictor, party: Party[Any], joined: Joined, rows: SharedRows, warn: Warn
) -> Part:
    """Return what this party's columns add to some rows' scores. Each family registers its way."""
    raise NotImplementedError


async def conclude(
    party: Party[Any],
    joined: Joined,
    fitted: FittedModel,
    family: Family[Any],
    is_private: bool = False,
) -> FittedModel:
    """Validate a model, freeze it, and score with it. One that `is_private` is the holder's."""
    study, predictor = party.study, fitted.predictor
    part_of, label = (
        partial(part_of_scores, predictor, party, joined),
        predictor.schema.label,
    )
    if study.holdout and (
        validation := await _validated(party, joined, label, family.link, part_of)
    ):
        evidence = msgspec.structs.replace(fitted.evidence, validation=validation)
        fitted = fitted._replace(evidence=evidence)
        if party.name == joined.holder and party.looks_locally:
            rows, own = joined.held_out.table.n_rows, await _measured_alone(joined, family)
            fitted = fitted._replace(local=Local(rows, True, validation.metrics, own, None))
    scoring = Scoring(joined.owners)
    if study.has_bands:
        sample = part_of(joined.training.sample(sample_size(party)), lambda text: None)
        bands = await find_bands(party, sample, joined.holder if is_private else None)
        scoring = Scoring(joined.owners, bands=bands)
    scoring = (
        await _sealed_by_holder(party, scoring, predictor)
        if is_private
        else scoring.sealed(predictor)
    )
    fitted = fitted._replace(scoring=scoring)
    if joined.to_score.size:
        return fitted._replace(
            scores=await joint_scores(party, joined, label, part_of, scoring.bands)
        )
    if study.joint_scoring:
        party.listener.warn("Every shared id has a label, so none was left to score.")
    return fitted


async def _sealed_by_holder(party: Party[Any], scoring: Scoring, predictor: Predictor) -> Scoring:
    scope, holder = party.next_round(), scoring.owners.holder
    if party.name != holder:
        return Scoring(scoring.owners, await scope.receive(holder, "seal", str), is_whole=False)
    salt = scope.record("salt", str, secrets.token_hex)
    scoring = msgspec.structs.replace(scoring, salt=salt).sealed(predictor)
    scope.send(party.others, "seal", scoring.seal, "a salted hash of the model")
    return scoring


async def joint_scores(
    party: Party[Any], joined: Joined, label: Label, part_of: PartOf, bands: Bands | None
) -> JointScores | None:
    """Give the label's holder the band of each id to score, or if the study says so its score."""
    part = part_of(joined.to_score, party.listener.warn)
    if party.study.gives_exact_scores:
        work, about = part.as_scores(ScoreSum(), {}), "secret shares of its part of the scores"
        total = await securely_for(party, joined.holder, *work, np.ndarray, about, part.matched)
        return None if total is None else _by_id(joined, total + label.centre)
    own_bands = bands if party.name == joined.holder else None
    places = await place_in_bands(party, joined.holder, part, own_bands)
    if bands is None or places is None:
        return None
    # With several classes, the predicted one gets its lead as its score, and the others 0.
    outputs, (classes, medians) = part.scores.shape[1], np.array(bands.medians).T
    medians = np.abs(medians) if outputs > 1 else medians
    typical = np.eye(outputs)[classes.astype(np.intp)] * medians[:, np.newaxis] + label.centre
    predicted = classes if outputs > 1 else medians > 0
    if unused := [name for code, name in enumerate(label.classes) if code not in predicted]:
        party.listener.warn(
            f"No band predicts {listed(unused)}, since the model predicts it for fewer than "
            f"{counted(party.study.min_count, 'training row')} of those that set the bands. Such "
            "a row gets a neighbouring band. Try --class-weight balanced."
        )
    return _by_id(joined, typical[places], places + 1)


async def _validated(
    party: Party[Any], joined: Joined, label: Label, link: LinkFunction, part_of: PartOf
) -> Validation | None:
    held, warn = joined.held_out, party.listener.warn
    if not held.size:
        warn("No shared id was held out, so there are no metrics. Raise --holdout.")
        return None
    part, truth = part_of(held, warn), None
    if party.name == joined.holder:
        truth = labels_of(held.table, label, party.study, warn) - label.centre
    return await validate_split_columns(party, part, truth, len(label.classes), link)


async def _measured_alone(joined: Joined, family: Family[Any]) -> Metrics | None:
    """Train on the holder's own columns, and measure on its own held-out rows. Nothing is sent.

    Metrics on just the shared ones, of scores that the holder knows, would tell it which they are.
    """
    if joined.holder not in joined.owners.columns.values():
        return None
    study = family.alone(msgspec.structs.replace(joined.own_study, vertical=False))
    alone, held = party_alone(study), joined.held_out.table
    alone.looks_locally = False
    try:
        await share_masks(alone)
        predictor = (await family.fit(alone, await agree(alone, joined.training.table))).predictor
    except InputError:
        return None
    scores = predictor.scores(held.table, study, alone.listener.warn)
    return family.measure(scores, family.truth(held, predictor.schema, study), predictor.schema)


def _by_id(joined: Joined, scores: Floats, bands: Indices | None = None) -> JointScores:
    ids = joined.ids_to_score
    order = sorted(range(len(ids)), key=ids.__getitem__)
    return JointScores(
        sorted(ids), scores[order].tolist(), None if bands is None else bands[order].tolist()
    )
