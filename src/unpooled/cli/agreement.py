"""`unpooled keygen` and `unpooled plan`."""

from pathlib import Path
from typing import Any

import click

from unpooled.cli import options as shared
from unpooled.cli.console import Console, fields, paragraph
from unpooled.errors import InputError
from unpooled.text import listed


@click.command(short_help="Make a party's private and public key.")
@click.argument("name")
@shared.path_option(
    "--dir", "folder", default=Path(), show_default=False, help="Where to write them."
)
@shared.json_option
def keygen(name: str, folder: Path, console: Console) -> None:
    """Write NAME.key, which stays with you, and NAME.pub, which goes to whoever writes the plan."""
    from unpooled.system.files import exposure_warning
    from unpooled.wire.keys import Identity, save_keys

    identity = Identity.generate(name)
    private, public = save_keys(identity, folder)
    if warning := exposure_warning(private):
        console.warn(warning)
    fingerprint = identity.member.fingerprint
    lines = {
        "Private key": f"{private} (never send it)",
        "Public key": f"{public} (send it to the other parties)",
        "Fingerprint": fingerprint,
    }
    result = {"name": name, "key": str(private), "pub": str(public), "fingerprint": fingerprint}
    console.result(result, fields(lines))


@click.command(cls=shared.StudyCommand, short_help="Write the plan that all parties agree on.")
@click.argument("keys", metavar="NAME.pub...", nargs=-1, required=True, type=shared.FILE)
@shared.path_option("--out", default=Path("plan.toml"))
@shared.path_option("--helper", help="The NAME.pub of a helper, which brings no table.")
@shared.score_option
@shared.study_file_option
@shared.study_options
@shared.json_option
def plan(
    keys: tuple[Path, ...],
    out: Path,
    helper: Path | None,
    score: Path | None,
    study_path: Path | None,
    options: dict[str, Any],
    console: Console,
) -> None:
    """Write the plan: the study, and the parties' public keys in the order of the ring."""
    from unpooled.models.analyses import further_trips, load_study_file
    from unpooled.models.plan_file import load_plan
    from unpooled.models.registry import make_study
    from unpooled.runs.consent import trips_in_words
    from unpooled.runs.pair_forecast import pair_forecast
    from unpooled.runs.scoring import load_frozen, scoring_study
    from unpooled.schema.identifiers_in_use import refuse_identifier_names
    from unpooled.study.plan import plan_text
    from unpooled.system.files import save_file
    from unpooled.wire.keys import load_member

    if score and study_path:
        raise InputError("--score trains nothing, so leave --study out.")
    dealer, members = load_member(helper) if helper else None, list(map(load_member, keys))
    study_file = load_study_file(study_path, options) if study_path else None
    if score:
        model, names = load_frozen(score), [member.name for member in members]
        chosen = sorted(names, key=lambda name: name != model.scoring.owners.holder)
        roles = {"compute": chosen[: 2 if helper else 3]} if len(names) + bool(helper) > 3 else {}
        study = scoring_study(model, score, roles | options)
    else:
        study = study_file.overall if study_file else make_study(options)
    refuse_identifier_names(study_file or study)
    shared.check_outputs([out], [*keys, *filter(None, [helper, study_path, score])])
    if study.label is None and study.supervised and not study_file:
        console.warn("The plan has no --label, so it serves only LIBSVM files.")
    save_file(out, plan_text(members, study_file or study, dealer).encode())
    written = load_plan(out)
    forecast = None
    if study.engine == "spu":
        console.warn("Both parties must install SPU, on Python 3.11 and not on Windows.")
    elif len(written.roles) == 2:
        console.warn((forecast := pair_forecast(written)).text)
    parties = {member.name: member.fingerprint for member in written.members}
    lines = {"Plan": f"{out} (send it to every party)", "Fingerprint": written.fingerprint}
    result = {"plan": str(out), "fingerprint": written.fingerprint, "parties": parties}
    lines |= {f"  {name}": own for name, own in parties.items()}
    if written.helper:
        lines[f"  {written.helper}"] += " (helper)"
    text, more = (
        fields(lines),
        {"helper": written.helper, "traffic": forecast and forecast._asdict()},
    )
    if study_file is None:
        console.result(result | more, text)
        return
    one_trip = study.privacy.uses_engine and not study.vertical and not further_trips(study_file)
    if written.input_parties:
        computing = listed(written.roles, quote=False)
        text += "\n\n" + paragraph(f"{computing} compute. Trips: {trips_in_words(written)}")
    console.result(
        result | more | {"analyses": list(study_file.analyses), "one_trip": one_trip}, text
    )
