"""`unpooled flower`."""

from pathlib import Path

import click

from unpooled.cli import options as shared
from unpooled.cli.console import Console, fields
from unpooled.system.shell import shell_word


@click.command(short_help="Write a Flower app that carries a plan's envelopes.")
@click.argument("plan", type=shared.FILE)
@shared.path_option("--out", default=Path("flower-app"), metavar="DIR", help="The app's folder.")
@shared.timeout_option
@shared.json_option
def flower(plan: Path, out: Path, timeout: float, console: Console) -> None:
    """Write the app with which `flwr run` runs PLAN on a SuperLink and its SuperNodes."""
    from unpooled.backends.flower.app import write_app
    from unpooled.backends.flower.needs import QUIET, require_flower
    from unpooled.models.plan_file import load_plan
    from unpooled.models.registry import offering_other_levels

    require_flower()
    agreed = load_plan(plan)
    with offering_other_levels(agreed.study_file or agreed.study):
        write_app(agreed, out, timeout)
    lines = {"App": out, "Plan": agreed.fingerprint, "Parties": ", ".join(agreed.names)}
    lines |= {f"  {member.name}": member.fingerprint for member in agreed.members}
    steps = (
        "Each party starts its SuperNode with --node-config NAME.toml, a file like this:\n"
        f'  [unpooled]\n  plan = "plan.toml"\n  key = "NAME.key"\n  data = "NAME.csv"\n'
        '  out = "model.json"\n'
        "Before any Flower command, on every machine, switch its telemetry off:\n"
        f"  {QUIET}\n"
        "Then, with the name of your SuperLink in Flower's config.toml:\n"
        f"  flwr run {shell_word(out)} SUPERLINK --stream"
    )
    result = {"app": str(out), "fingerprint": agreed.fingerprint, "parties": agreed.names}
    console.result(result, f"{fields(lines)}\n\n{steps}")
