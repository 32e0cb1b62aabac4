"""Results go to standard output; progress and warnings go to standard error."""

import sys
import textwrap
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import click
import msgspec

from unpooled.listener import Listener, Progress
from unpooled.text import cell, duration, escaped_json

if TYPE_CHECKING:
    from unpooled.models.model import Model
    from unpooled.models.predictor import ResultTable


def printable(text: str) -> str:
    """Names and levels come from files and from peers, so they must not steer the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)


class Console(Listener):
    def __init__(self, as_json: bool = False) -> None:
        self.as_json = as_json
        self.warnings: list[str] = []
        self._noted: set[str] = set()
        self._bar: Any = None
        self._first_milestones: dict[str, tuple[float, int]] = {}  # when, and how much was done
        self._standing = self._last_wait = ""

    def warn(self, text: str) -> None:
        if text not in self.warnings:
            self.warnings.append(text)
            self.note(f"Warning: {text}")

    def warn_of(self, model: "Model") -> None:
        for text in model.caveats():
            self.warn(text)

    def note(self, text: str) -> None:
        if text in self._noted:  # in a simulation, every party has the same to say
            return
        self._noted.add(text)
        if self._bar is None:
            click.echo(printable(text), err=True)
        else:
            self._bar.console.print(printable(text), markup=False, highlight=False, emoji=False)

    def result(self, fields: Mapping[str, Any], text: str) -> None:
        if self.as_json:
            click.echo(escaped_json(msgspec.json.encode({**fields, "warnings": self.warnings})))
        else:
            click.echo(printable(text))

    @contextmanager
    def bar(self, rounds: int | None) -> Iterator[None]:
        """Show a progress bar for as long as the block runs, if a person is watching."""
        if not sys.stderr.isatty():
            yield
            return
        from rich import console, progress

        self._bar = progress.Progress(
            progress.SpinnerColumn(),
            progress.BarColumn(bar_width=20),
            progress.TimeElapsedColumn(),
            progress.TextColumn("{task.description}", markup=False),
            console=console.Console(stderr=True),
            transient=True,
        )
        self._task = self._bar.add_task("starting", total=rounds)
        try:
            with self._bar:
                yield
        finally:
            self._bar = None

    def progress(self, progress: Progress) -> None:
        if self._bar is not None:
            said = f"round {progress.round}"
            if progress.objective is not None:
                said += f", objective {progress.objective:.6g}"
            if progress.gap_bound is not None:
                said += f", gap at most {progress.gap_bound:.1e}"
            self._standing = f"{said}; "
            self._bar.update(self._task, completed=progress.round, description=said)

    def milestone(self, unit: str, done: int, total: int | None) -> None:
        """Show it on the bar, or else write a line for each tenth of the work."""
        if done == 1 or unit not in self._first_milestones:
            self._first_milestones[unit] = time.monotonic(), done
        since, before = self._first_milestones[unit]
        said = f"{unit} {done:,}" + (f" of {total:,}" if total else "") + " is finished"
        if total and before < done < total:
            seconds = (time.monotonic() - since) / (done - before) * (total - done)
            said += f", about {duration(seconds)} to go"
        if self._bar is not None:
            self._standing = f"{said}; "
            self._bar.update(self._task, completed=done, total=total, description=said)
        elif not total or done == before or 10 * done // total > 10 * (done - 1) // total:
            self.note(f"Progress: {said}.")

    def waiting(self, parties: list[str], long: bool) -> None:
        said = f"waiting for {', '.join(parties)}" if parties else "computing"
        if self._bar is not None:
            self._bar.update(self._task, description=f"{self._standing}{said}")
        elif long and said != self._last_wait:
            self.note(f"Still {said}.")
            self._last_wait = said

    def agrees(self, question: str, exact_list: str) -> bool:
        """Ask for a yes, and show the exact list first if the person asks for it."""
        if self._bar is not None:
            self._bar.stop()
        while True:
            click.echo(f"{question} [y/N, or list for the exact list] ", nl=False, err=True)
            answer = sys.stdin.readline().strip().lower() if sys.stdin else ""
            if answer not in ("l", "list"):
                break
            click.echo(f"\n{printable(exact_list)}\n", err=True)
        if self._bar is not None:
            self._bar.start()
        return answer in ("y", "yes")


def fields(values: Mapping[str, object]) -> str:
    """Names and values, one pair a line."""
    width = max(map(len, values)) + 2
    return "\n".join(f"{name:<{width}}{value}" for name, value in values.items())


def table(heads: Sequence[str], rows: Sequence[Sequence[object]], left: int = 1) -> str:
    """Aligned columns: the first `left` of them to the left, the others to the right."""
    cells = [[printable(cell(value)).replace("\n", " ") for value in row] for row in (heads, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join(
        "  ".join(
            text.ljust(width) if place < left else text.rjust(width)
            for place, (text, width) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in cells
    )


def result_table(shown: "ResultTable") -> str:
    body = table(shown.heads, shown.rows, shown.left) if shown.heads else ""
    parts = [shown.title, body, paragraph(shown.legend)]
    return "\n".join(filter(None, parts))


def paragraph(text: str, hang: int = 0) -> str:
    return textwrap.fill(
        text, 88, subsequent_indent=" " * hang, break_on_hyphens=False, break_long_words=False
    )
