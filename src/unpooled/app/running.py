"""The task of `unpooled join`, which ends by saving the results and the report."""

from pathlib import Path

from unpooled.app.events import Reporter, Step
from unpooled.app.folder import REPORT, Folder
from unpooled.app.record import Outcome
from unpooled.errors import InputError, Waiting
from unpooled.evaluation.predictions import joint_predictions, save_table
from unpooled.models.model_file import save_model
from unpooled.runs.join import Joined, join
from unpooled.runs.result import Result, StudyResult
from unpooled.runs.saving import make_folder, save_results
from unpooled.system.files import save_file


def run(folder: Folder, reporter: Reporter) -> Outcome:
    def hold_to_the_agreed(terms: str) -> None:
        check = folder.record.check
        if not (folder.record.agreed and check and check.consent and check.consent.text() == terms):
            raise InputError(
                "The plan, the table or this program has changed since you agreed, so nothing was "
                "sent. Check the table again in the step Check, and read the consent anew."
            )

    reporter.tell(Step("Taking part"))
    try:
        joined = join(folder.joining(), reporter, hold_to_the_agreed)
    except Waiting as waiting:
        awaited = list(dict.fromkeys(waiting.awaited)) or ["the other sites"]
        return Outcome(awaited, list(waiting.outgoing), warnings=reporter.warnings)
    reporter.tell(Step("Saving the results"))
    files = _saved(joined, folder.run, reporter)
    failures = joined.result.failures if isinstance(joined.result, StudyResult) else {}
    return Outcome(
        carry_to=list(joined.outgoing),
        files=[path.relative_to(folder.run).as_posix() for path in files],
        failures=[f"{name}: {failed.message}" for name, failed in failures.items()],
        warnings=reporter.warnings,
    )


def _saved(joined: Joined, place: Path, reporter: Reporter) -> list[Path]:
    """Write the files that `join` writes, and return their paths."""
    files: list[Path] = []
    if (outcome := joined.result) is None:
        return files
    results = outcome.results if isinstance(outcome, StudyResult) else {"": outcome}
    if isinstance(outcome, StudyResult):
        make_folder(place / "results")
        files += save_results(outcome, place / "results", reporter.warn)
    elif outcome.scored is None:
        save_model(outcome.model, place / "model.json")
        files.append(place / "model.json")
    if files:
        save_file(place / REPORT, _report(joined, outcome, reporter.warnings).encode())
        files.insert(0, place / REPORT)
    if (scores := joint_predictions(list(results.values()))) is not None:
        save_table(place / "predictions.csv", scores)
        files.append(place / "predictions.csv")
    return files


def _report(joined: Joined, outcome: Result | StudyResult, warnings: list[str]) -> str:
    from unpooled.report import pages  # Matplotlib is slow to load, and only this task needs it

    name, fingerprint = joined.name, joined.fingerprint
    logs = {name: joined.log}
    if isinstance(outcome, StudyResult):
        return pages.study_page({name: outcome}, logs, warnings, fingerprint=fingerprint)
    return pages.run_page({name: outcome}, logs, warnings, fingerprint=fingerprint)
