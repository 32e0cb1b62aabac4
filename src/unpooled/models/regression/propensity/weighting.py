"""One party's part in weighting an analysis by the inverse probability of treatment.

Who sends what: of those columns of the propensity model that are not settled yet, each party tells
the kinds and common levels, as in `protocols.agreement`. For the rest, see `secure.py`.
"""

import copy
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple, Self, TypeVar

import msgspec
import numpy as np

from unpooled.arrays import Floats, Indices
from unpooled.errors import BeyondEngine, InputError
from unpooled.evidence import Balance, Weighting
from unpooled.models.family import FittedModel
from unpooled.models.linear.objective import Objective
from unpooled.models.linear.openings import linear_openings
from unpooled.models.linear.options import LinearStudy
from unpooled.models.linear.secure.fit import cell_flags, part_values
from unpooled.models.linear.secure.inputs import PartyRows, training_inputs
from unpooled.models.linear.secure.refusals import NO_MODEL, refusal_error
from unpooled.models.linear.secure.settings import Settings
from unpooled.models.linear.secure.structure import reference_cells, sharp_parts
from unpooled.models.regression.propensity.secure import BALANCE, PREFIX, Weighed, WeightedProgram
from unpooled.models.regression.secure.training import RegressionTraining, column
from unpooled.models.regression.subgroups import agree_on_levels
from unpooled.models.weighting import propensity_columns, propensity_of
from unpooled.mpc.job import Program
from unpooled.mpc.opened import Opening
from unpooled.mpc.shares import Input
from unpooled.protocols.agreement import AgreedTable, agree
from unpooled.protocols.link import malformed
from unpooled.protocols.party import Party
from unpooled.protocols.secure import securely
from unpooled.schema.encode import unscaled
from unpooled.schema.expansion import expanded, with_party_levels
from unpooled.schema.identifiers_in_use import identifiers_in_use
from unpooled.schema.ordinal import ordinal
from unpooled.schema.party_table import PartyTable, among, declared, is_coded
from unpooled.schema.types import OTHER_LEVEL, Category, Label, Number, Schema
from unpooled.stats.smooth import Logistic
from unpooled.study.base import Study
from unpooled.text import listed, quoted
from unpooled.wire import codec

T = TypeVar("T")


def propensity_study(study: Study) -> LinearStudy:
    """Return the logistic regression of the treatment."""
    formula, (treatment, *covariates) = propensity_of(study), propensity_columns(study)
    assert formula is not None
    return LinearStudy(
        model="logistic",
        formula=study.settings()["propensity"],
        label=treatment,
        features=tuple(covariates),
        categorical=(*study.categorical, *formula.categorical),
        levels=study.levels,
        bounds=study.bounds,
        min_count=study.min_count,
        missing="drop",
        solver="newton",
        alpha=0.0,
        takes=frozenset({"positive"}),
    )


def weighting_openings(study: Study) -> list[Opening]:
    """List the balance, and the bits by which the propensity model is fitted."""
    if not propensity_columns(study):
        return []
    return [*(own for own in linear_openings(propensity_study(study)) if own.steers), BALANCE]


def weighting_releases(study: Study) -> list[str]:
    said = (
        f"For --propensity: secret shares of each row's {listed(propensity_columns(study))}; and "
        "their kinds and common levels, unless they are declared."
    )
    return [said] * bool(propensity_columns(study))


def check_weighting(party_table: PartyTable, study: Study) -> None:
    """Refuse a covariate that names people, before anything leaves."""
    if propensity_columns(study):
        model = propensity_study(study)
        for error in identifiers_in_use(replace(party_table, names=model.features), model).values():
            raise InputError(str(error).replace("--formula", "--propensity"))


class Propensities(NamedTuple):
    """What the parties have agreed on of the propensity model."""

    study: LinearStudy
    schema: Schema
    treatment: Category
    treated: int  # the place of that level

    @classmethod
    async def agree(cls, party: Party[Any], table: AgreedTable) -> Self | None:
        if not propensity_columns(party.study):
            return None
        study = propensity_study(party.study)
        treatment = await agree_on_levels(party, table, str(study.label))
        if len(treatment.levels) != 2:
            raise InputError(
                f"--propensity compares two groups, and the common levels of "
                f"{quoted(treatment.name)} are {listed(treatment.levels) or 'none'}. Choose two "
                "with --where, or declare them with --levels."
            )
        label = Label(name=treatment.name, keys=treatment.keys, classes=treatment.levels)
        columns = await _agree_on_covariates(party, table, study)
        schema = expanded(Schema(features=columns, label=label), study)
        return cls(study, schema, treatment, 1 - (treatment.reference or 0))

    def inputs(
        self, local: PartyTable, order: Indices, repeats: Indices | None
    ) -> dict[str, Input]:
        """Return what a party hands in of the propensity model, for its rows in this order."""
        table, study, schema = local.table, self.study, self.schema
        features = np.asarray(unscaled(table, schema, lambda text: None))
        cells = cell_flags(table, schema, list(reference_cells(study, schema)))
        parts = part_values(table, study, dict(enumerate(sharp_parts(study, schema))))
        rows = PartyRows(table.source, features, self._treated(local), extras=parts).taken(order)
        rows = rows._replace(cells=None if cells is None else cells[order], repeats=repeats)
        inputs = RegressionTraining(settings=self.settings).arranged(rows)[1]
        inputs |= training_inputs(self.settings, rows, [*schema.encoded_names(), str(study.label)])
        assert rows.labels is not None
        groups = [features[order][rows.labels == code] for code in (0, 1)]
        counts = [(own != value).sum(axis=0) for own in groups for value in (0, 1, 2)]
        inputs["group counts"] = Input(np.array(counts, np.float64), 0)
        if repeats is not None:
            inputs["repeated treated"] = column(rows.labels[repeats], 0)
        return {PREFIX + name: own for name, own in inputs.items()}

    @property
    def settings(self) -> Settings:
        objective = Objective(Logistic(), 1, 0.0, "free")
        return Settings.of(self.study, self.schema, "table", lambda study, outputs: objective)

    def _treated(self, local: PartyTable) -> Floats:
        schema = Schema(features=(self.treatment,), label=Label())
        places = ordinal(local.table, schema, lambda text: None)[:, 0]
        if (is_other := places > 1).any():
            where = local.column(self.treatment.name).where(int(is_other.argmax()))
            raise InputError(
                f"{where}: this treatment is neither of {listed(self.treatment.levels)}. Correct "
                "it, or leave its row out with --where."
            )
        return np.asarray(places == self.treated, np.float64)


class WeightedRun:
    """Runs one program with the weights, and keeps what that tells of them."""

    def __init__(self, party: Party[Any], local: PartyTable, model: Propensities) -> None:
        self._party, self._local, self._model = party, local, model
        self._weighed = Weighed()

    async def securely(
        self,
        program: Program,
        inputs: Mapping[str, Input],
        kind: type[T],
        about: str,
        order: Indices,
        repeats: Indices | None = None,
    ) -> T:
        """Run a program that has this party's rows in this `order`, and any `repeats` of those."""
        party, model = self._party, self._model
        weighted = WeightedProgram(
            propensity=model.settings,
            estimand=party.study.estimand,
            opens_balance=getattr(party.study, "within", None) is None,
            name=type(program).__name__,
            settings=codec.encode(program),
        )
        inputs = {**inputs, **model.inputs(self._local, order, repeats)}
        about += "; and of each row's treatment and its covariates"
        self._weighed = found = await securely(party, weighted, inputs, Weighed, about)
        if not found.result:
            raise _refusal(found, model)
        try:
            return codec.decode(found.result, kind)
        except codec.MalformedError:
            raise malformed(party.roles[0]) from None

    def with_balance(self, fitted: FittedModel) -> FittedModel:
        schema, found, treatment = self._model.schema, self._weighed, self._model.treatment
        names = schema.encoded_names()
        balance = [
            Balance(
                own.name,
                names[place][len(own.name) + 1 :] if isinstance(own, Category) else None,
                *found.balance.get(place, (None, None)),
            )
            for own, span in schema.spans()
            if isinstance(own, Number | Category)
            for place in range(span.start, span.stop)
            if place in found.balance or OTHER_LEVEL not in names[place]
        ]
        weighting = Weighting(
            treated=f"{treatment.name} = {treatment.levels[self._model.treated]}",
            balance=tuple(balance),
            omitted=tuple(names[place] for place in found.omitted),
        )
        return fitted._replace(
            evidence=msgspec.structs.replace(fitted.evidence, weighting=weighting)
        )


async def _agree_on_covariates(
    party: Party[Any], table: AgreedTable, model: LinearStudy
) -> tuple[Number | Category, ...]:
    """Take each column from the analysis or the dictionary, and agree on the others."""
    study, local, found = party.study, table.local, dict[str, Number | Category]()
    levels = with_party_levels(study, party.names).levels if local.named_party else study.levels
    agreed = {own.name: own for own in table.schema.columns}
    for name in model.features:
        own, entry = declared(agreed, name), declared(study.dictionary, name)
        if among(levels, name) or isinstance(own, Category) or is_coded(model, name):
            found[name] = await agree_on_levels(party, table, name)
        elif isinstance(own, Number):
            found[name] = own
        elif entry is not None and entry.kind in ("number", "date"):
            found[name] = Number(
                name=name, date=entry.kind == "date", bounds=declared(study.bounds, name)
            )
    if rest := tuple(name for name in model.features if name not in found):
        view = copy.copy(party)
        view.opening = party.next_round()
        view.study = Study(
            estimator_type="description",
            features=rest,
            where=study.where,
            levels=study.levels,
            bounds=study.bounds,
            min_count=study.min_count,
            missing="drop",
        )
        names = tuple(local.column(name).name for name in rest)
        columns = (await agree(view, replace(local, names=names, label_name=None))).schema.columns
        found |= {own.name: own for own in columns}
    return tuple(found.values())


def _refusal(found: Weighed, model: Propensities) -> InputError:
    names = model.schema.encoded_names()
    named = listed(names[k] for k in found.refusal.columns if k < len(names)) or "the covariates"
    groups, rarely = f"The groups of {quoted(model.treatment.name)}", "--estimand overlap"
    said = {
        "size": "The table is too large for --propensity. Use fewer rows, parties or columns.",
        "no overlap": f"{groups} do not overlap: {named} can tell which treatment some rows get, "
        "so those have nobody to be compared with. Leave such rows out with --where, or merge "
        "levels.",
        "little overlap": f"{groups} hardly overlap: --propensity predicts nearly every row's "
        f"treatment. Keep the rows that could have had either with --where, or pass {rarely}.",
        "few rows": f"{groups} overlap so little, or one is so small, that its weights are worth "
        f"under {model.study.min_count} rows besides one party's own. Try {rarely}, fewer "
        "covariates, or more parties.",
        "singling": f"In --propensity, {named} would give a row a weight of its own, or cannot be "
        "measured against a common level. Find such rows with `unpooled check`; correct them, take "
        "the logarithm of a skewed number, or merge rare levels.",
    }
    if found.fault is not None:
        return (BeyondEngine if found.fault == "size" else InputError)(said[found.fault] + NO_MODEL)
    error = refusal_error(found.refusal, model.study, model.schema, model.settings)
    return InputError(f"In --propensity: {str(error).replace('--formula', '--propensity')}")
