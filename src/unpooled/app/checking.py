"""The task of `unpooled check`, which ends with the consent if nothing stands in the way."""

from contextlib import closing, suppress

from unpooled.app.events import Reporter, Step
from unpooled.app.folder import Folder
from unpooled.app.record import Check, Tried
from unpooled.errors import InputError, PrivacyError
from unpooled.evaluation.inspection import Inspection, inspect
from unpooled.evaluation.singled_out import in_words, outlook
from unpooled.evaluation.software import missing_software
from unpooled.evaluation.study_inspection import inspect_study
from unpooled.runs.consent_page import consent_of
from unpooled.runs.journal import Journal, journal_paths
from unpooled.runs.own_table import earlier_use, ledger_of, read_own, usable_table
from unpooled.study.base import Study
from unpooled.study.plan import Plan
from unpooled.tables.table import Matrix, Table
from unpooled.text import quoted


def check(folder: Folder, reporter: Reporter) -> Check:
    plan, joining, name = folder.plan, folder.joining(), folder.name
    assert plan is not None
    if (source := joining.source) is None:
        return Check([], [], [], consent_of(plan, name))
    reporter.tell(Step("Reading the file"))
    table = read_own(source, plan, joining.models)
    columns = table.columns if isinstance(table, Table) else []
    steps = len(columns) + 2
    for place, column in enumerate(columns):
        reporter.tell(Step(f"Checking column {quoted(column.name)}", place, steps))
        with suppress(InputError):  # if the study uses the column, this is found again below
            column.kind()
    reporter.tell(Step("Trying the analyses on your rows", steps - 2, steps))
    problems, analyses = _inspected(table, plan, name, reporter)
    problems += map(str, missing_software(plan.study))
    consent, earlier = None, None
    if not (problems or any(own.problems and own.name not in joining.skip for own in analyses)):
        reporter.tell(Step("Preparing the consent", steps - 1, steps))
        try:
            earlier = earlier_use(ledger_of(source, joining.ledger_path), _run(folder), plan.study)
            own = usable_table(table, plan, name, reporter, joining.skip, joining.models)
            consent = consent_of(plan, name, source.name, own)
        except (InputError, PrivacyError) as error:
            problems.append(str(error))
    return Check(problems, analyses, reporter.warnings, consent, earlier or "")


def _run(folder: Folder) -> str:
    """Return the name under which the ledger knows the present run, which is no earlier one."""
    for path in journal_paths(folder.state(folder.record.run))[-1:]:
        with closing(Journal(path, read_only=True)) as journal, journal.storage():
            if journal.fact("ended") != "failed":
                return journal.fact("nonce") or ""
    return ""


def _inspected(
    table: Table | Matrix, plan: Plan, name: str, reporter: Reporter
) -> tuple[list[str], list[Tried]]:
    """Return the problems of the table as a whole, and what each analysis makes of it."""
    if plan.study.frozen:  # the model says what it needs, when the consent is prepared
        return [], []
    if plan.study_file is None:
        return [], [_tried("", inspect(table, plan.study, reporter, name), plan.study)]
    found = inspect_study(table, plan.study_file, reporter, name)
    tried = [_tried(key, own, plan.study) for key, own in found.analyses.items()]
    return [mismatch.message for mismatch in found.mismatches], tried


def _tried(name: str, found: Inspection | None, study: Study) -> Tried:
    if found is None:
        return Tried(name, None, [], [])
    rows = found.singled_out
    standing_out = [*in_words(rows), outlook(rows, study)] if rows else []
    return Tried(name, found.used_rows, list(map(str, found.refusals)), standing_out)
