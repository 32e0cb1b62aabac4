"""One party's part in fitting trees: count, bin, learn, validate, and look locally.

Who sends what, who learns what, and what is assumed: see each protocol that this calls.
"""

from typing import NamedTuple

import msgspec

from unpooled.errors import InputError
from unpooled.evidence import Evidence, Local, Training
from unpooled.listener import Listener
from unpooled.models.family import FittedModel
from unpooled.models.trees.binning import Bins, find_bins
from unpooled.models.trees.boosting.learner import boost
from unpooled.models.trees.c45.learner import learn_tree
from unpooled.models.trees.examples import Examples, for_trees, take_census
from unpooled.models.trees.forecast import PAIR_BYTES_A_COLUMN, forecast, pair_traffic
from unpooled.models.trees.options import TreeStudy
from unpooled.models.trees.predictor import TreePredictor
from unpooled.protocols.agreement import AgreedTable
from unpooled.protocols.decisions.joint import in_secret
from unpooled.protocols.link import Unlinked
from unpooled.protocols.party import Party
from unpooled.protocols.secure_validation import validate_in_secret
from unpooled.protocols.traffic import allow
from unpooled.protocols.validation import validate
from unpooled.schema.types import Schema
from unpooled.stats.binning import Binning
from unpooled.stats.links import IDENTITY, LOGIT
from unpooled.stats.scoring import exact_metrics
from unpooled.stats.tallies import Scored
from unpooled.study.privacy import Privacy

_SPREAD_OF_LOG_ODDS = 2.0


class Trained(NamedTuple):
    predictor: TreePredictor
    training: Training
    binning: Binning  # of its scores
    bins: Bins  # of the columns


async def fit_trees(party: Party[TreeStudy], table: AgreedTable) -> tuple[FittedModel, Bins]:
    study, schema, warn = party.study, for_trees(table.schema), party.listener.warn
    examples, held_out = Examples.of(table.local, schema, study, warn), None
    if table.held_out is not None:
        held_out = Examples.of(table.held_out, schema, study, lambda text: None)
    trained, validation = await train(party, schema, examples, held_out), None
    if held_out is not None:
        scored = _scored(trained, held_out)
        if in_secret(party):
            classes, link = trained.binning.classes, trained.binning.link
            validation = await validate_in_secret(party, scored, classes, link)
        else:
            validation = await validate(party, trained.binning, scored, scored.scores[:, :0])
    local = _look_locally(study, trained, examples, held_out) if party.looks_locally else None
    advice = _advice(study, trained.predictor)
    fitted = FittedModel(trained.predictor, trained.training, Evidence(validation), advice, local)
    return fitted, trained.bins


async def train(
    party: Party[TreeStudy], schema: Schema, examples: Examples, held_out: Examples | None
) -> Trained:
    census, classes = await take_census(party, examples), len(schema.label.classes)
    speaks = in_secret(party) and (party.leads or not party.shares_a_terminal)
    if speaks:
        party.listener.note("Finding the thresholds, which takes about 30 secure computations.")
    allow(party, len(schema.features) * PAIR_BYTES_A_COLUMN)
    bins = await find_bins(party, schema, examples)
    sizes = census.rows, bins.width, classes
    allow(party, pair_traffic(party.study, *sizes))
    if speaks:
        party.listener.note(forecast(party.study, *sizes, party.computes_as_pair))
    if not party.study.fits("trees"):
        tree = await learn_tree(party, examples, bins, classes, census.rows)
        training = Training(rows=census.rows, rounds=max(len(party.history), 1))
        binning = Binning(0.0, _SPREAD_OF_LOG_ODDS, classes, 0.0, 1.0, LOGIT)
        return Trained(TreePredictor(schema=schema, trees=(tree,)), training, binning, bins)
    start, trees, rounds = await boost(party, examples, held_out, schema, bins, census)
    stalled = len(trees) < party.study.trees * len(start.scores)
    return Trained(
        TreePredictor(schema=schema, trees=tuple(trees), start=tuple(start.scores)),
        Training(rows=census.rows, rounds=rounds, stopped="converged" if stalled else "max_rounds"),
        Binning(start.scores[0], _SPREAD_OF_LOG_ODDS, classes, 0.0, 1.0, LOGIT)
        if classes
        else Binning(0.0, start.unit, 0, start.scores[0], start.unit, IDENTITY),
        bins,
    )


def train_alone(study: TreeStudy, schema: Schema, examples: Examples) -> Trained | None:
    """Train on these rows alone, or return None if they are too few. Boosting never stops early."""
    study = msgspec.structs.replace(study, privacy=Privacy.BASIC, patience=None)
    try:
        train(Party(["alone"], study, Unlinked("alone"), Listener()), schema, examples, None).send(
            None
        )
    except StopIteration as end:
        trained: Trained = end.value
        return trained
    except InputError:
        return None
    raise AssertionError("a party that is alone waits for nobody")


def _scored(trained: Trained, examples: Examples) -> Scored:
    centre = trained.binning.label_centre
    scores = trained.predictor.scores_of(examples.values, examples.storage).T
    for chunk in examples.storage.chunks(len(examples.labels), len(scores)):
        scores[:, chunk] -= centre
    return Scored(scores, examples.labels - centre if centre else examples.labels)


def _look_locally(
    study: TreeStudy, trained: Trained, examples: Examples, held_out: Examples | None
) -> Local | None:
    """Score the joint model beside one trained alone, on this party's held-out rows.

    With none held out, only the joint model's score bins on the training rows are given.
    """
    held_out = held_out if held_out and len(held_out.labels) else None
    if not len((held_out or examples).labels):
        return None
    scored, binning, alone = _scored(trained, held_out or examples), trained.binning, None
    if held_out and (solo := train_alone(study, trained.predictor.schema, examples)):
        alone = exact_metrics(_scored(solo, held_out), binning.classes, binning.link)
    joint = exact_metrics(scored, binning.classes, binning.link) if held_out else {}
    bins = binning.local_bins(scored, study.min_count)
    return Local(len(scored.truth), bool(held_out), joint, alone, bins)


def _advice(study: TreeStudy, predictor: TreePredictor) -> tuple[str, ...]:
    """Say why a model predicts the same for every row, if it does."""
    if all(len(tree) == 1 for tree in predictor.trees):
        prunes = ", or a higher --confidence" if study.fits("confidence") else ""
        return (
            "No split was worth keeping, so the model predicts the same for every row. If the "
            f"table is small, try a lower --min-leaf{prunes}.",
        )
    if not any(any(node.value) for tree in predictor.trees for node in tree):
        return (
            "No leaf's rows clearly leant one way, so every leaf was rounded to 0 and the model "
            "predicts the same for every row. Find more rows, or use a linear model.",
        )
    return ()
