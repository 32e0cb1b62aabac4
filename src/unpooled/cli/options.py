"""Options that several commands share."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

import click

from unpooled.cli.console import Console
from unpooled.errors import InputError
from unpooled.study.options import Option
from unpooled.tables.options import ReadOptions
from unpooled.tables.spelling import names_in

Command = Callable[..., Any]
FILE = click.Path(path_type=Path)

_GROUPS = {
    "What to fit": "model label formula features drop where positive by time event strata",
    "Privacy": "privacy min_count dp_epsilon dp_delta compute engine",
    "Columns and levels": "categorical reference missing levels bounds columns",
    "Intervals and weights": "intervals errors cluster weights offset class_weight",
    "Validation": "holdout cv metric leave_party_out",
    "Training": "",  # any option of a study that is not named here
    "Trees": "min_leaf max_depth bins confidence trees learning_rate patience",
    "Split columns": "vertical id reveal_matches joint_scoring score bands predictions",
    "Large tables": "memory scratch scheduler",
    "Reading files": " ".join(["mapping mappings", *(field.name for field in fields(ReadOptions))]),
}


def _console_callback(_: Any, __: Any, as_json: bool) -> Console:
    return Console(as_json)


path_option = functools.partial(click.option, type=FILE)
files_argument = click.argument("files", nargs=-1, required=True, type=FILE)
model_argument = click.argument("model_file", metavar="MODEL", type=FILE)
json_option = click.option(
    "--json", "console", is_flag=True, callback=_console_callback, help="Give the result as JSON."
)
timeout_option = click.option(
    "--timeout", default=3600.0, metavar="SECONDS", help="The longest single wait."
)
report_option = path_option(
    "--report", metavar="FILE.html", help="Also write a self-contained report."
)
predictions_option = path_option(
    "--predictions",
    metavar="FILE.csv",
    help="Where to write what --score or --joint-scoring gives.",
)
score_option = path_option(
    "--score", metavar="MODEL", help="With --vertical: score the shared ids with this saved model."
)
memory_option = click.option(
    "--memory", metavar="LIMIT", help="Keep the table on disk, and stay within this, such as 2GB."
)
scratch_option = path_option(
    "--scratch", metavar="DIR", help="Where --memory keeps the table.  [default: /var/tmp]"
)
scheduler_option = click.option(
    "--scheduler", metavar="ADDRESS", help="Spread the rows over your own Dask cluster."
)
study_file_option = path_option(
    "--study", "study_path", metavar="FILE.toml", help="Take the analyses from this study file."
)
mapping_option = path_option(
    "--mapping", metavar="FILE.toml", help="This site's own names, codes and units."
)
mappings_option = click.option(
    "--mapping",
    "mappings",
    multiple=True,
    metavar="PARTY=FILE",
    help="One party's own names, codes and units. Repeatable.",
)
split_option = click.option(
    "--split-by", metavar="COLUMN", help="With one file: the column that names each row's party."
)


def names_callback(_: Any, __: Any, texts: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(name for text in texts for name in names_in(text))


def _missing_callback(_: Any, __: Any, texts: tuple[str, ...]) -> tuple[str, ...]:
    """Only a table can tell where a column's name ends, so `COLUMN=A,B` stays in one piece."""
    return tuple(part for text in texts for part in ([text] if "=" in text else names_in(text)))


names_option = functools.partial(
    click.option, multiple=True, callback=names_callback, metavar="A,B"
)


class GroupedCommand(click.Command):
    """Its help lists the options under headings."""

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        groups: dict[str, list[tuple[str, str]]] = {title: [] for title in ("Options", *_GROUPS)}
        for param in self.get_params(ctx):
            if record := param.get_help_record(ctx):
                groups[self.heading_of(str(param.name))].append(record)
        for title, records in groups.items():
            if records:
                with formatter.section(title):
                    formatter.write_dl(records)

    def heading_of(self, name: str) -> str:
        reading = name in vars(ReadOptions()) or name in ("columns", "mapping")
        return "Reading files" if reading else "Options"


class StudyCommand(GroupedCommand):
    """Has the registered families' options, which are looked up only when it is used."""

    def get_params(self, ctx: click.Context) -> list[click.Parameter]:
        from unpooled.models.registry import all_options

        params = super().get_params(ctx)
        place = [param.name for param in params].index("options")
        flags = [click.Option([_flags(o), o.name], **_settings(o)) for o in all_options().values()]
        return [*params[:place], *flags, *params[place + 1 :]]

    def heading_of(self, name: str) -> str:
        from unpooled.models.registry import all_options

        other = "Training" if name in all_options() else "Options"
        return next((title for title, own in _GROUPS.items() if name in own.split()), other)

    def invoke(self, ctx: click.Context) -> Any:
        from unpooled.models.registry import all_options

        given = {name: _parsed(o, ctx.params.pop(name)) for name, o in all_options().items()}
        ctx.params["options"] = {name: value for name, value in given.items() if value is not None}
        return super().invoke(ctx)


# Where a `StudyCommand` lists the study's flags. It gets the given ones as the dict `options`.
study_options = click.option("--options")


def reading_options(command: Command) -> Command:
    """Add the options that settle how a file is read. The command gets them as `reading`."""

    @functools.wraps(command)
    def gathered(**values: Any) -> Any:
        given = {field.name: values.pop(field.name) for field in fields(ReadOptions)}
        return command(reading=ReadOptions(**given), **values)

    for option in reversed(_READING):
        gathered = option(gathered)
    return gathered


def check_outputs(paths: Sequence[Path | None], inputs: Sequence[Path]) -> None:
    """Refuse a place for a result that cannot be written, or holds an input, before any work."""
    named = [path for path in paths if path]
    if len(named) > 1 and len({path.resolve() for path in named}) < len(named):
        raise InputError("Two outputs name the same file. Give each its own.")
    for path in named:
        if path.is_dir():
            raise InputError(f"{path} is a folder. Name a file to write.")
        if not path.absolute().parent.is_dir():
            raise InputError(f"Cannot write {path}: its folder does not exist. Make it first.")
        if path.exists() and any(source.exists() and path.samefile(source) for source in inputs):
            raise InputError(
                f"{path} is one of the inputs, and would be overwritten. Name another."
            )


_READING = (
    click.option("--separator", help="The files' separator, if it is not found by itself."),
    click.option("--encoding", help="The files' text encoding, if it is not found by itself."),
    click.option("--decimal", type=click.Choice(["point", "comma"]), help="Settles 1,234."),
    click.option("--date-order", type=click.Choice(["dmy", "mdy"]), help="Settles 03/04/2020."),
    click.option("--na", type=click.Choice(["missing", "text"]), help="Settles NA among levels."),
    names_option(
        "--missing-values",
        callback=_missing_callback,
        metavar="[COLUMN=]A,B",
        help="More spellings of a missing cell, such as -999; or drinks=99 for one column.",
    ),
    names_option("--blank-as-no", help="Columns of boxes: an empty cell is no, a filled one yes."),
    click.option("--sheet", help="The sheet of a workbook, or the data frame of an R file."),
    click.option("--header-line", type=int, metavar="N", help="The line that holds the header."),
)
_METAVARS = {"names": "A,B", "bounds": "A=LOW:HIGH", "levels": "A=X,Y", "pairs": "COLUMN=LEVEL"}


def _flags(option: Option) -> str:
    return option.flag + (f"/--no-{option.flag[2:]}" if option.about.form == "toggle" else "")


def _settings(option: Option) -> dict[str, Any]:
    default, about = option.default, option.about
    if about.form == "switch":
        return {"is_flag": True, "flag_value": True, "default": False, "help": about.help}
    if about.form == "toggle":  # its default depends on the model
        return {"default": None, "help": about.help}
    shown = "" if default in (None, (), {}) else f"  [default: {default}]"
    settings: dict[str, Any] = {"help": about.help + shown, "metavar": about.metavar}
    if isinstance(about.form, tuple):
        return settings | {"type": click.Choice(about.form)}
    if about.form in _METAVARS:
        return settings | {"multiple": True, "metavar": about.metavar or _METAVARS[about.form]}
    if about.form == "numbers":
        return settings | {"metavar": "FLOAT"}
    return settings | {"type": {"integer": int, "number": float}.get(about.form, str)}


def _parsed(option: Option, value: Any) -> Any:
    about = option.about
    if about.form == "switch":
        return not option.default if value else None
    if about.form == "numbers" and value is not None:
        try:
            return [float(text) for text in value.split(",")]
        except ValueError:
            raise InputError(f"{option.flag} takes a number such as 0.01, not {value!r}.") from None
    if about.form not in _METAVARS:
        return value
    if about.form == "names":
        return names_callback(None, None, value) or None
    declared: dict[str, Any] = {}
    for text in value:
        column, _, said = text.rpartition("=") if about.form == "bounds" else text.partition("=")
        try:
            if not column.strip() or not said.strip() or column.strip() in declared:
                raise ValueError
            if about.form == "levels":
                declared[column.strip()] = names_in(said)
            elif about.form == "pairs":
                declared[column.strip()] = said.strip()
            else:
                low, high = said.split(":")
                declared[column.strip()] = (float(low), float(high))
        except ValueError:
            raise InputError(
                f"{option.flag} takes {_METAVARS[about.form]}, once for each column, not {text!r}."
            ) from None
    return declared or None
