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
@shared.json_option
def demo(tables: Path | None, vertical: bool, console: Console) -> None:
    """Train across three parties on data that scikit-learn ships, beside the pooled model."""
    from unpooled.cli import showcase
    from unpooled.cli.customers import customer_tables

    if vertical and tables is None:
        raise InputError("--vertical chooses the tables to write. Pass --tables DIR too.")
    if tables is not None:
        paths = showcase.write_tables(tables, customer_tables() if vertical else None)
        written, label = list(map(str, paths.values())), "default" if vertical else "benign"
        console.result({"tables": written}, f'Wrote {", ".join(written)}. The label is "{label}".')
        return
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


def _share(value: float | None) -> str | None:
    return None if value is None else f"{max(value, 0):.3%}"
