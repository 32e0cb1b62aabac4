"""What a study file would make of one party's table, found without sending anything."""

from dataclasses import dataclass

from unpooled.evaluation.inspection import ColumnReport, Inspection, inspect
from unpooled.evaluation.singled_out import between_filters
from unpooled.listener import Listener
from unpooled.protocols.analyses import TitledListener
from unpooled.schema.conformance import Mismatch, as_declared, declared_for, mismatches
from unpooled.schema.definitions import Definitions
from unpooled.schema.party_table import among, declared
from unpooled.study.base import Study
from unpooled.study.file import StudyFile
from unpooled.study.privacy import Privacy
from unpooled.tables.table import Matrix, Table


@dataclass
class StudyInspection:
    columns: list[ColumnReport]
    mismatches: list[Mismatch]
    analyses: dict[str, Inspection | None]  # None if it uses a column that does not match


def inspect_study(
    table: Table | Matrix, study_file: StudyFile, listener: Listener, party: str
) -> StudyInspection:
    table = as_declared(table, dictionary := declared_for(table, study_file))
    found = mismatches(table, dictionary)
    if study_file.overall.privacy.adds_noise:
        for mismatch in (mismatch for mismatch in found if mismatch.rows):
            listener.warn(f"{mismatch.message} Under dp, a number is clipped to its range instead.")
        found = [mismatch for mismatch in found if not mismatch.rows]
    wrong = [mismatch.column for mismatch in found]
    analyses: dict[str, Inspection | None] = dict.fromkeys(study_file.analyses)
    for name, study in study_file.analyses.items():
        used = Definitions.of(study).beneath(study.used_columns)
        if not any(among(used, own) or not study.features for own in wrong):
            analyses[name] = inspect(table, study, TitledListener(listener, name), party)
    tried = {name: inspection for name, inspection in analyses.items() if inspection}
    tables = {name: inspection.table for name, inspection in tried.items() if inspection.table}
    for name, finding in between_filters(table, study_file.analyses, tables):
        tried[name].singled_out.append(finding)
    return StudyInspection(_columns(table, study_file, wrong), found, analyses)


def _columns(table: Table | Matrix, study_file: StudyFile, wrong: list[str]) -> list[ColumnReport]:
    """Over all rows, whichever of them each analysis keeps."""
    if isinstance(table, Matrix):
        return []
    overall, takes_all = (
        study_file.overall,
        not all(s.features for s in study_file.analyses.values()),
    )
    reports, definitions = [], Definitions(study_file.dictionary)
    used = [*overall.features, *definitions.sources(definitions.derivations)]
    for study in study_file.analyses.values():
        used += Definitions.of(study).sources(study.used_columns)
    for name in table.names:
        entry = declared(study_file.dictionary, name)
        role = "derived" if definitions.find(name) else "declared" if entry else "undeclared"
        report = ColumnReport(name, role)
        if not (takes_all or among(used, name)):
            report = ColumnReport(name, "unused", kind="")
        elif entry and entry.kind == "identifier":
            report.kind = entry.kind
        elif not any(among(wrong, own) for own in definitions.beneath([name])):
            levels = {name: entry.levels} if entry and entry.levels else {}
            coded = (name,) if not entry and among(overall.categorical, name) else ()
            alone = Study(features=(name,), levels=levels, categorical=coded, privacy=Privacy.BASIC)
            for own in inspect(table, alone, Listener()).columns:
                if own.name == name:
                    report = ColumnReport(name, report.role, own.kind, own.missing, own.detail)
        reports.append(report)
    return reports
