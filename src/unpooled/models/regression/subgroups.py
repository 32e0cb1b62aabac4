"""The effect of a regression's first term within the levels of some columns.

For each column the model is fitted again, with that column as a term and with an effect of the
first term for each of its levels. The other coefficients are common to all levels.

Who sends what: for a column whose levels are not settled yet, each party names those that it holds
`min_count` times. Each further fit is like the main one.

Who learns what: under `mpc`, of each further fit the effects, the test of interaction, the loss and
the counts, but no other coefficient. At `basic`, all that a fit shows.

Assumes: as for the family's own protocols.
"""

import copy
from collections.abc import Awaitable, Callable, Iterator
from typing import Any

import msgspec
import numpy as np

from unpooled.errors import InputError
from unpooled.evidence import Estimate, Heterogeneity, SubgroupEffect, Subgroups
from unpooled.formula.nodes import Spline, columns_in
from unpooled.listener import Listener
from unpooled.models.family import FittedModel
from unpooled.models.linear.estimates import estimate_of
from unpooled.models.linear.hypotheses import subgroup_columns
from unpooled.models.linear.options import LinearStudy
from unpooled.models.linear.secure.refusals import NO_MODEL
from unpooled.protocols.agreement import AgreedTable
from unpooled.protocols.party import Party
from unpooled.schema.expansion import expanded
from unpooled.schema.levels import NamedLevels, join_levels, name_levels
from unpooled.schema.naming import column_to_name
from unpooled.schema.party_table import PartyTable, among, declared, kind_of
from unpooled.schema.types import OTHER_LEVEL, Category, Schema
from unpooled.stats.inference import Sampling, wald_table
from unpooled.stats.meta_analysis import random_effects
from unpooled.study.base import PARTY
from unpooled.tables.spelling import name_key
from unpooled.tables.table import Table
from unpooled.text import quoted

Fitting = Callable[[Party[LinearStudy], AgreedTable], Awaitable[FittedModel]]

MOST_COLUMNS, _MOST_CODES = 32, 20


def subgroup_conflicts(study: LinearStudy) -> Iterator[str]:
    if not study.subgroups:
        return
    if (formula := study.parsed_formula) is None or not (study.intervals and formula.intercept):
        yield (
            "--subgroups needs a --formula with an intercept, whose first term is the one to "
            "compare, and a model with intervals."
        )
        return
    if study.holdout or study.leave_party_out:
        yield "--subgroups goes with neither --holdout nor --leave-party-out. Leave one out."
    if len(study.subgroups) > MOST_COLUMNS:
        yield f"--subgroups takes {MOST_COLUMNS} columns at most. Name fewer."
    (first, *more), *others = formula.terms
    compared = columns_in(first.expressions[0])
    elsewhere = [name for term in others for f in term for name in columns_in(f.expressions[0])]
    if (
        more
        or isinstance(first.expressions[0], Spline)
        or any(among(elsewhere, n) for n in compared)
    ):
        yield (
            f"--subgroups compares the effect of the formula's first term, {quoted(first.name)}. "
            "Begin with a term that is no spline, and whose column is in no other term."
        )
    numbers = [n for f in formula.factors if not f.column for n in columns_in(f.expressions[0])]
    outcome = list(filter(None, [study.label, study.duration]))
    for name in study.subgroups:
        if among((*compared, *outcome), name):
            yield f"{quoted(name)} is the first term or the outcome. Take it out of --subgroups."
        if among(numbers, name):
            yield (
                f"{quoted(name)} is a number in --formula, so it has no levels. Give --subgroups "
                "a column that holds its groups."
            )


def check_subgroups(party_table: PartyTable, study: LinearStudy) -> None:
    """Refuse a column that this party lacks, or that holds measurements and not levels."""
    for name in study.subgroups:
        assert isinstance(party_table.table, Table)
        column = party_table.table.require(name, "--subgroups")
        if kind_of(column, study) in ("number", "date") and len(column.tally().keys) > _MOST_CODES:
            raise InputError(
                f"{column.title} has over {_MOST_CODES} different values, and --subgroups takes "
                "columns of levels. Give it one that holds the groups, or name this one in "
                "--categorical."
            )


async def agree_on_subgroups(party: Party[LinearStudy], table: AgreedTable) -> list[Category]:
    """Return the levels of each column of `--subgroups`."""
    names = {name_key(name): name for name in party.study.subgroups}
    return [await agree_on_levels(party, table, name) for name in names.values()]


async def agree_on_levels(party: Party[Any], table: AgreedTable, name: str) -> Category:
    """Return the levels of a column that the analysis may not have agreed on as a category."""
    study, local = party.study, table.local
    agreed = {own.name: own for own in table.schema.columns if isinstance(own, Category)}
    if (group := declared(agreed, name)) is None:
        if given := party.names if _is_party(local, name) else declared(study.levels, name):
            told = [NamedLevels.declared(given, study)]
        else:
            named = name_levels(column_to_name(local, name, study), study.min_count)
            about = f"the names of {name}: {', '.join(named.spellings) or 'none'}"
            told = await party.next_round().exchange("levels", NamedLevels, named, about)
        group = join_levels(name, dict(zip(party.names, told, strict=False)), party.listener.warn)
    has_others = group.other and not _is_party(local, name)
    return msgspec.structs.replace(group, missing=False, other=has_others)


async def fit_within(
    fit: Fitting, party: Party[LinearStudy], main: LinearStudy, table: AgreedTable, group: Category
) -> Subgroups:
    """Fit the model with an effect for each level. All parties agree on any failure."""
    if len(group.keys) < 2:
        return Subgroups(column=group.name, failure="Under two of its levels are common enough.")
    study = msgspec.structs.replace(
        main, subgroups=(), within=group.name, categorical=(*main.categorical, group.name)
    )
    schema, local = _schema_within(table.schema, study, group), table.local
    rows = table._replace(schema=schema, local=local.keep(~local.column(group.name).missing()))
    # A copy of the party has the further fit's study, while the party may still await its own fit.
    view = copy.copy(party)
    view.study, view.listener, view.history, view.looks_locally = study, Listener(), [], False
    start = view.latest
    if study.privacy.uses_engine:
        party.next_round()  # the one round that the copy takes
    else:
        view.opening = view.next_round()
    try:
        fitted = await fit(view, rows)
    except InputError as error:
        if view.latest is start:  # this party alone has found it
            raise
        return Subgroups(column=group.name, failure=str(error).removesuffix(NO_MODEL))
    finally:
        while party.latest.round < view.latest.round:
            party.next_round()
    return _subgroups(fitted, study, schema, group, _is_party(local, group.name))


def _schema_within(main: Schema, study: LinearStudy, group: Category) -> Schema:
    columns = [own for own in main.columns if not among([group.name], own.name)]
    schema = expanded(Schema(features=(group, *columns), label=main.label), study)
    features = schema.features[1:] if among(study.absorbed_terms, group.name) else schema.features
    return msgspec.structs.replace(schema, features=features)


def _subgroups(
    fitted: FittedModel, study: LinearStudy, schema: Schema, group: Category, is_party: bool
) -> Subgroups:
    if fitted.evidence.intervals is None:
        failure = "The model with an effect for each level has no finite or no unique estimates."
        return Subgroups(column=group.name, failure=failure)
    names, estimates = schema.encoded_names(), {own.name: own for own in fitted.evidence.intervals}
    references = {
        name: own.levels[own.reference or 0]
        for own in schema.columns
        if isinstance(own, Category) and own.levels
        for name in own.encoded_names()
    }
    effects, lacking = [], dict[str, None]()
    for place, (level, name) in subgroup_columns(study, schema).items():
        if (found := estimates.get(names[place])) is not None:
            changes = {"name": name, "reference": references.get(name), "at": msgspec.UNSET}
            effects.append(SubgroupEffect(level, msgspec.structs.replace(found, **changes)))
        elif not names[place].count(OTHER_LEVEL):
            lacking[level] = None
    by_name: dict[str, list[Estimate]] = {}
    for own in effects if is_party else ():
        by_name.setdefault(own.effect.name, []).append(own.effect)
    return Subgroups(
        column=group.name,
        effects=tuple(effects),
        lacking=tuple(lacking),
        interaction=next(iter(fitted.evidence.tests or ()), None),
        heterogeneity=tuple(_heterogeneity(own) for own in by_name.values() if len(own) > 1),
    )


def _heterogeneity(effects: list[Estimate]) -> Heterogeneity:
    estimates, errors = np.array([(own.estimate, own.standard_error) for own in effects]).T
    found, first = random_effects(estimates, errors**2), effects[0]
    (row,) = wald_table(
        np.array([found.estimate]), np.array([found.variance]), Sampling(0)
    ).tolist()
    effect = estimate_of(
        first.name, first.reference, row, first.ratio.kind if first.ratio else None
    )
    return Heterogeneity(len(effects), found.q, found.i_squared, found.tau_squared, effect)


def _is_party(local: PartyTable, name: str) -> bool:
    return local.named_party and among([PARTY], name)
