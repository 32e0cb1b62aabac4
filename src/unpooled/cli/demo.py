"""`unpooled demo`."""

from pathlib import Path

import click

from unpooled.cli import options as shared
from unpooled.cli.console import Console, paragraph, table
from unpooled.errors import InputError
from unpooled.listener import Progress

_INTRODUCTION = (
    "Three clinics each hold a third of the training rows of the Wisconsin breast cancer table. "
    "Each runs `unpooled join` as a process of its own, over a shared folder. They fit a logistic "
    "regression by secure computation, which opens the result and no step of training."
)
_LEVELS = (
    "The other levels show sums in every round. Here is a support vector machine at two of them, "
    "with the rows that `unpooled audit` works out exactly from what was sent:"
)
_LEGEND = (
    "accuracy: on held-out rows. gap: how far the objective is above the pooled model's. proven: "
    "the bound on that gap that the parties themselves get."
)
_GRADED = (
    "The guard does not stop every recovery. With four columns cut into low, middle and high, one "
    "clinic works out {guarded} of the others' rows at guarded, and {mpc} at mpc. But mpc holds "
    "only while no two of the three collude. Next: `unpooled simulate --help`."
)


@click.command(short_help="See the whole product on a public table.")
@shared.path_option("--tables", metavar="DIR", help="Only write its tables there, to practise on.")
@click.option("--vertical", is_flag=True, help="With --tables: those of a bank and an insurer.")
@click.option("--trial", is_flag=True, help="With --tables: those of a made-up trial.")
@shared.json_option
def demo(tables: Path | None, vertical: bool, trial: bool, console: Console) -> None:
    """Train across three parties on data that scikit-learn ships, beside the pooled model."""
    from unpooled.cli import showcase

    if vertical and trial:
        raise InputError("--vertical and --trial choose different tables. Pass only one of them.")
    if tables is not None:
        _write_tables(tables, vertical, trial, console)
        return
    if vertical or trial:
        flag = "--vertical" if vertical else "--trial"
        raise InputError(f"{flag} chooses the tables to write. Pass --tables DIR too.")
    console.note(paragraph(_INTRODUCTION) + "\n")
    with console.bar(3):
        estimates = showcase.secure_estimates()
        console.progress(Progress(1))
        lines = showcase.audited_runs()
        console.progress(Progress(2))
        lost = showcase.graded_losses()
    beside = [
        [
            *(e.name, f"{e.estimate:#.4g}", f"{e.standard_error:#.3g}"),
            f"{e.low:.4g} to {e.high:.4g}",
            *(f"{e.pooled_estimate:#.4g}", f"{e.pooled_standard_error:#.3g}"),
        ]
        for e in estimates
    ]
    titles = ["column", "estimate", "std. error", "95% interval", "if pooled", "std. error"]
    rows = [
        [
            *(line.model, line.privacy, f"{line.accuracy:.1%}", _share(line.gap)),
            *(_share(line.gap_bound), line.rounds, line.rows_recovered),
        ]
        for line in lines
    ]
    heads = ["model", "privacy", "accuracy", "gap", "proven", "rounds", "recovered"]
    parts = [
        table(titles, beside),
        paragraph(_LEVELS),
        f"{table(heads, rows, left=2)}\n{paragraph(_LEGEND)}",
        paragraph(_GRADED.format(**lost)),
    ]
    result = {
        "estimates": [estimate._asdict() for estimate in estimates],
        "models": [line._asdict() for line in lines],
        "graded_rows_recovered": lost,
    }
    console.result(result, "\n\n".join(parts))


def _write_tables(folder: Path, vertical: bool, trial: bool, console: Console) -> None:
    from unpooled.cli.customers import customer_tables
    from unpooled.cli.showcase import write_tables
    from unpooled.cli.trial import trial_tables

    if trial:
        texts, about = trial_tables(), "The trial and its patients are made up."
    elif vertical:
        texts, about = customer_tables(), 'The label is "default".'
    else:
        texts, about = None, 'The label is "benign".'
    written = list(map(str, write_tables(folder, texts).values()))
    console.result({"tables": written}, f"Wrote {', '.join(written)}. {about}")


def _share(value: float | None) -> str | None:
    return None if value is None else f"{max(value, 0):.3%}"
