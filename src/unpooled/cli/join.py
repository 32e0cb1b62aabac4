"""`unpooled join`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from unpooled.cli import options as shared
from unpooled.cli.console import Console
from unpooled.errors import InputError, Waiting
from unpooled.tables.options import ReadOptions

if TYPE_CHECKING:
    from unpooled.cli.summary import Places
    from unpooled.runs.join import Joined
    from unpooled.runs.result import Failed
    from unpooled.study.plan import Plan


@click.command(cls=shared.GroupedCommand, short_help="Take part in a plan, as one party.")
@click.argument("plan", type=shared.FILE)
@shared.path_option("--key", required=True, help="This party's NAME.key.")
@shared.path_option("--data", help="This party's file or folder; a helper has none.")
@click.option("--via", required=True, metavar="FOLDER_OR_URL", help="A shared folder, or a hub.")
@shared.path_option(
    "--carried",
    metavar="DIR",
    help="With a hub: a folder for the files of parties that cannot reach it.",
)
@shared.path_option("--out", help="[default: model.json; with a study file, the folder results]")
@shared.names_option("--skip", help="Go on without these analyses; no party gets them.")
@shared.path_option("--state", help="The journal's folder.  [default: NAME.state, beside the key]")
@shared.timeout_option
@click.option("--no-wait", is_flag=True, help="Do what can be done now; exit 75 if more must come.")
@click.option("--yes", is_flag=True, help="Do not ask before taking part.")
@click.option("--terms", is_flag=True, help="Only show the consent, with its exact list.")
@shared.path_option("--ca", help="Trust this certificate authority for the hub.")
@shared.path_option("--ledger", help="The ledger of runs.  [default: NAME.ledger, beside the key]")
@click.option(
    "--dp-cap",
    type=float,
    metavar="EPSILON",
    help="The most that this table may ever spend; remembered.",
)
@shared.report_option
@shared.predictions_option
@shared.path_option(
    "--score", metavar="MODEL", help="This party's copy of the model that the plan scores with."
)
@shared.memory_option
@shared.scratch_option
@shared.scheduler_option
@shared.mapping_option
@shared.reading_options
@shared.json_option
def join(
    data: Path | None,
    out: Path | None,
    no_wait: bool,
    yes: bool,
    terms: bool,
    report: Path | None,
    predictions: Path | None,
    score: Path | None,
    mapping: Path | None,
    reading: ReadOptions,
    console: Console,
    **given: Any,
) -> None:
    """Take part in PLAN with your table. After any interruption, the same command carries on."""
    from unpooled.cli.study_summary import exit_for
    from unpooled.models.plan_file import load_plan
    from unpooled.runs import join as joining
    from unpooled.runs.consent_page import page_and_list
    from unpooled.runs.scoring import model_places
    from unpooled.runs.source import Source
    from unpooled.study.mapping import read_mapping

    if mapping and data is None:
        raise InputError("--mapping goes with a table. Pass --data, or leave --mapping out.")
    inputs = [*filter(None, [data, mapping]), given["plan"], given["key"]]
    models = model_places(
        plan := load_plan(given["plan"]), score, out, [given["key"], given["plan"]]
    )
    places = places_for(plan, out, report, predictions, [*inputs, *models])

    def consent(text: str) -> None:
        page, exact_list = page_and_list(text)
        console.note(f"{page}\n")
        if yes:
            console.note("For the exact list, add --terms to this command.")
        elif not console.agrees("Take part?", exact_list):
            raise InputError(
                "You did not agree, so nothing was sent. To agree in a script, pass --yes."
            )

    source = None if data is None else Source(data, reading, mapping=read_mapping(mapping))
    wanted = joining.Joining(source=source, wait=not no_wait, models=models, **given)
    if terms:
        consent_text = joining.consent_for(wanted, console).text()
        console.result({"terms": consent_text}, consent_text)
        return
    try:
        with console.bar(None):
            joined = joining.join(wanted, console, consent)
    except Waiting as waiting:
        then = f"{waiting} When their envelopes are in {wanted.via}, run the same command again."
        result = {"waiting_for": waiting.awaited, "outgoing": waiting.outgoing}
        console.result(result, _files_to_carry(waiting.outgoing) + then)
        raise click.exceptions.Exit(waiting.exit_code) from None
    extra = {"outgoing": joined.outgoing, "state": str(joined.state)}
    if joined.result is None:
        for path in filter(None, (report, predictions)):
            console.warn(f"{path} was not written: a helper gets no result.")
        console.result({"helper": joined.name, **extra}, joining.HELPED)
        return
    exit_for(deliver_joined(console, joined, places, extra), console)


def places_for(
    plan: "Plan",
    out: Path | None,
    report: Path | None,
    predictions: Path | None,
    inputs: list[Path],
) -> "Places":
    from unpooled.cli.study_summary import check_study_outputs
    from unpooled.cli.summary import Places

    places = Places(
        out or Path("results" if plan.study_file else "model.json"), report, predictions
    )
    if plan.study.frozen:
        if report:
            raise InputError("This plan only scores, so there is no report. Leave --report out.")
        places = Places(None, None, predictions)
    if plan.study_file:
        check_study_outputs(places, plan.study_file, inputs)
    else:
        shared.check_outputs(places, inputs)
    return places


def deliver_joined(
    console: Console, joined: "Joined", places: "Places", extra: dict[str, Any]
) -> dict[str, "Failed"]:
    """Gives the analyses that have failed."""
    from unpooled.cli.scoring import deliver_scores
    from unpooled.cli.study_summary import deliver_study
    from unpooled.cli.summary import deliver
    from unpooled.runs.result import StudyResult

    name, result, to_carry = joined.name, joined.result, _files_to_carry(joined.outgoing)
    logs, fingerprint = {name: joined.log}, joined.fingerprint
    if isinstance(result, StudyResult):
        return deliver_study(console, {name: result}, logs, places, extra, to_carry, fingerprint)
    assert result is not None
    if result.scored is None:
        deliver(console, {name: result}, logs, places, extra, to_carry, fingerprint)
    else:
        deliver_scores(console, {name: result}, places.predictions, extra, to_carry)
    return {}


def _files_to_carry(outgoing: dict[str, list[str]]) -> str:
    return "".join(
        f"Carry to {recipient}:\n" + "".join(f"  {path}\n" for path in paths)
        for recipient, paths in outgoing.items()
    )
