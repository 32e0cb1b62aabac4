"""The columns that a plan wants of a site's table, whether or not it has a dictionary."""

from dataclasses import dataclass

from unpooled.app.folder import MODEL, Folder
from unpooled.runs.consent_questions import takes_every_column
from unpooled.runs.scoring import load_frozen
from unpooled.schema.definitions import Definitions
from unpooled.schema.party_table import among, declared
from unpooled.schema.types import Category
from unpooled.study.base import PARTY
from unpooled.study.dictionary import Entry
from unpooled.tables.spelling import name_key


@dataclass(frozen=True)
class Wanted:
    columns: dict[str, Entry | None]  # None if the plan says nothing of what the column holds
    id: str | None  # with split columns, the one by which rows are matched
    takes_the_rest: bool  # the table's other columns are used too, under their own names

    @property
    def are_split(self) -> bool:
        """Whether each site has only some of the columns."""
        return self.id is not None

    def is_needed_here(self, name: str) -> bool:
        return not self.are_split or name == self.id


def wanted_by(folder: Folder) -> Wanted:
    plan = folder.plan
    assert plan is not None
    studies = list(plan.study_file.analyses.values()) if plan.study_file else [plan.study]
    dictionary, names = plan.study.dictionary, [study.id for study in studies if study.id]
    levels = {name: own for study in studies for name, own in study.levels.items()}
    if plan.study.frozen:
        model = load_frozen(folder.run / MODEL)
        dictionary, columns = model.study.dictionary, model.schema.columns
        used = [*(column.name for column in columns), *model.study.named_columns["--offset"]]
        names += Definitions.of(model.study).sources(used)
        levels = {c.name: c.levels for c in columns if isinstance(c, Category) and not c.other}
    else:
        names += [name for name, entry in dictionary.items() if not entry.definition]
        for study in studies:
            used = [*study.used_columns, *study.categorical, *study.levels, *study.bounds]
            names += Definitions.of(study).sources(used)

    def entry(name: str) -> Entry | None:
        known = declared(levels, name)
        return declared(dictionary, name) or (Entry("category", levels=known) if known else None)

    distinct = {name_key(name): name for name in reversed(names)}
    kept = [name for name in dict.fromkeys(names) if distinct[name_key(name)] == name]
    return Wanted(
        {name: entry(name) for name in kept if name != PARTY or among(dictionary, name)},
        id=studies[0].id,
        takes_the_rest=any(map(takes_every_column, studies)),
    )
