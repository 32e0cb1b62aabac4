"""From a SuperNode's `--node-config` to what `join` needs. Only its own operator sets this."""

from collections.abc import Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any

import click

from unpooled.cli.join import join as join_command
from unpooled.cli.join import places_for
from unpooled.cli.summary import Places
from unpooled.errors import InputError
from unpooled.runs.join import Joining
from unpooled.runs.source import Source
from unpooled.study.mapping import read_mapping
from unpooled.study.plan import Plan
from unpooled.tables.options import ReadOptions

# Each setting is the option of `unpooled join` with that name, and is parsed by that command.
_JOINING = ("plan", "key", "state", "ledger", "dp_cap", "memory", "scratch", "scheduler", "skip")
_READING = tuple(field.name for field in fields(ReadOptions))
_FILES = ("data", "mapping", "out", "report")
_SETTINGS = [name.replace("_", "-") for name in (*_JOINING, *_FILES, *_READING)]
_SECTION = "unpooled."  # a SuperNode may serve other apps too
_VIA = "flower://"


def own_settings(node_config: Mapping[str, object]) -> dict[str, str]:
    settings = {
        name.removeprefix(_SECTION): str(value)
        for name, value in node_config.items()
        if name.startswith(_SECTION)
    }
    if missing := [name for name in ("plan", "key", "data") if name not in settings]:
        raise InputError(
            f"This SuperNode takes no part: its --node-config has no {', '.join(missing)} under "
            "[unpooled]. To take part, set them and start it again."
        )
    return settings


def joining_of(settings: Mapping[str, str], plan: Plan) -> tuple[Joining, Places]:
    given = _parsed(settings)
    inputs = [given["data"], given["plan"], given["key"], *filter(None, [given["mapping"]])]
    places = places_for(plan, given["out"], given["report"], None, inputs)
    reading = ReadOptions(**{name: given[name] for name in _READING})
    source = Source(given["data"], reading, mapping=read_mapping(given["mapping"]))
    passed_on = {name: given[name] for name in _JOINING}
    return Joining(source=source, via=_VIA, wait=False, **passed_on), places


def _parsed(settings: Mapping[str, str]) -> dict[str, Any]:
    if unknown := [name for name in settings if name not in _SETTINGS]:
        raise InputError(
            f"--node-config has {', '.join(unknown)} under [unpooled], where the settings are "
            f"{', '.join(_SETTINGS)}. Correct it, and start the SuperNode again."
        )
    options = [f"--{name}={value}" for name, value in settings.items() if name != "plan"]
    try:
        context = join_command.make_context(
            "join", [*options, f"--via={_VIA}", "--", settings["plan"]]
        )
    except click.UsageError as error:
        raise InputError(
            f"{error.format_message()} Correct it in --node-config, and start the SuperNode again."
        ) from None
    return {k: v.expanduser() if isinstance(v, Path) else v for k, v in context.params.items()}
