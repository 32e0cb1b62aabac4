"""A methods paragraph that says only what this run did."""

from collections.abc import Collection, Iterator

from unpooled import __version__
from unpooled.evidence import LeftOut
from unpooled.models.model import Model
from unpooled.models.weighting import weighting_in_words
from unpooled.report.tables import metric_name
from unpooled.study.privacy import ENGINES
from unpooled.text import counted, listed, percent_above

_ENDINGS = {
    "converged": "Training converged in {}.",
    "guard": "A party's guard ended training after {}.",
    "max_rounds": "Training stopped at its limit of {}.",
}


def methods_paragraph(model: Model) -> str:
    parts = (
        _model(model),
        model.family.details(model),
        _ending(model),
        _evidence(model),
        _privacy(model),
    )
    return " ".join(sentence for part in parts for sentence in part)


def _model(model: Model) -> Iterator[str]:
    study, training = model.study, model.training
    rows = ("about " if training.dp else "") + counted(training.rows, "row")
    count = len(training.parties)
    holders = f"{count} parties, whose tables were not pooled" if count > 1 else "one party"
    verb, to = ("fitted", "to") if model.predictor.predicts else ("summarised the", "of")
    yield (
        f"We {verb} {model.family.description(model)} {to} {rows} held by {holders}, "
        f"using {model.method} in unpooled {__version__}."
    )
    if event := model.event_in_words:
        yield f"The event was {event}."
    if study.where:
        yield f"Rows were eligible if they met the condition {study.where}."
    if counts := training.left_out:
        yield from _left_out(counts, training.rounded)
    if training.withheld:
        yield (
            f"Disclosure control withheld {counted(training.withheld, 'further row')}, so the "
            "estimates can differ from those of the whole pooled table."
        )
    if training.withheld_cells:
        yield (
            f"Disclosure control treated {counted(training.withheld_cells, 'cell')} as missing, "
            f"where a party filled a column fewer than {study.min_count} times."
        )


def _left_out(counts: LeftOut, rounded: Collection[str]) -> Iterator[str]:
    reasons = {
        "where": "as not eligible",
        "weight": "for a weight of 0",
        "label": "for having no outcome",
        "missing": "for a missing cell",
    }
    said, uncounted = [], []
    for reason, why in reasons.items():
        if count := getattr(counts, reason):
            said.append(f"{'about ' * (reason in rounded)}{counted(count, 'row')} {why}")
        elif reason in rounded:
            uncounted.append(why)
    said += [f"at most a few rows {' or '.join(uncounted)}"] if uncounted else []
    if said:
        yield f"We left out {listed(said, quote=False)}."


def _ending(model: Model) -> Iterator[str]:
    training = model.training
    if (own := model.family.ending(model)) is not None:
        yield from filter(None, [own])
        return
    fixed = model.study.privacy.adds_noise
    ending = "Training ran for {}, fixed in advance." if fixed else _ENDINGS[training.stopped]
    yield ending.format(counted(training.rounds, "step" if model.study.engine else "round"))
    if model.unfinished:
        yield "It had not reached the optimum, so the model is unfinished."
    if training.gap_bound is not None:
        when = " before the weights are rounded" if training.checked else ""
        yield (
            f"By a duality bound, the objective exceeds {model.optimum} by at most "
            f"{percent_above(training.gap_bound)}{when}."
        )
    if training.separating:
        yield (
            f"{model.study.separation.replace(' are ', ' were ')} by "
            f"{listed(training.separating)}, so those coefficients have no finite estimate."
        )
    if training.unvaried:
        yield (
            f"The outcome did not vary in {listed(training.unvaried)}, which therefore has no "
            "finite estimate and adds nothing to the others."
        )
    if training.collinear:
        yield (
            f"There was collinearity among {listed(training.collinear)}, so their coefficients "
            "cannot be told apart."
        )


def _evidence(model: Model) -> Iterator[str]:
    study, evidence, search = model.study, model.evidence, model.evidence.search
    if evidence.weighting:
        yield weighting_in_words(study, evidence.weighting.treated)
    if search and search.complete:
        alphas = ", ".join(f"{alpha:g}" for alpha in sorted(search.alphas))
        yield (
            f"Alpha was chosen among {alphas} by "
            f"{study.cv}-fold cross-validation of the {metric_name(search.metric)}, "
            "with folds made inside each party and one shared encoding."
        )
        if search.tied:
            yield f"It tied with {listed((f'{alpha:g}' for alpha in search.tied), quote=False)}."
    if study.holdout:
        used = " and used for the joint metrics" if evidence.validation else ""
        share = f"{100 * study.holdout:g}%"
        yield f"Beforehand, {share} of each party's rows were held out at random{used}."
    if evidence.by_party:
        yield (
            f"For {counted(len(evidence.by_party), 'party', 'parties')} in turn, the model was "
            "fitted again without that party and validated on its rows."
        )
    if model.training.checked:
        yield (
            "Before anything was opened, a disclosure check hid any figure that rested on fewer "
            f"than {counted(study.min_count, 'row')} besides one party's own, or that one row "
            "dominated, and rounded the rest."
        )
    elif evidence.rare:
        yield (
            f"Coefficients that rest on fewer than {counted(study.min_count, 'row')} were fitted "
            "and are not reported."
        )


def _privacy(model: Model) -> Iterator[str]:
    study, spent = model.study, model.training.dp
    if spent:
        yield (
            f"Each party added Gaussian noise to its releases, giving ({spent.epsilon:g}, "
            f"{spent.delta:g})-differential privacy for each row; column names were public."
        )
    elif len(model.training.parties) > 1:
        if study.hides_matches:
            yield "A helper matched keyed tags of the ids, so that nobody learnt which were shared."
        elif study.vertical:
            yield "Rows were matched by private set intersection, which shows the shared ids."
        elif study.engine:
            shared = (
                "row counts and secret shares"
                if model.family.shares_rows or model.evidence.weighting
                else "and secret shares of sums"
            )
            yield f"Parties exchanged any undeclared column names and levels, {shared}."
        else:
            yield "Parties exchanged column names, levels and masked sums."
        if model.engine:
            what = "Training" if model.predictor.predicts else "The computation"
            yield f"{what} ran on secret shares in {ENGINES[model.engine]}, {_computers(model)}."
        yield study.privacy.protection


def _computers(model: Model) -> str:
    count = len(model.training.parties)
    if count > 2:
        return f"computed by {'the three' if count == 3 else 'three of the'} parties"
    if model.training.as_pair:
        return "computed by the two parties alone, by oblivious transfer"
    helper = " and a helper that held no table" if model.engine == "builtin" else ""
    return f"computed by the two parties{helper}"
