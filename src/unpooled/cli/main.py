"""The command group, and the one place where an error becomes a message and an exit code."""

import contextlib
import glob
import os
import sys
from itertools import pairwise
from typing import Any

import click

from unpooled import __version__
from unpooled.cli import (
    agreement,
    app,
    audit,
    check,
    compare,
    demo,
    export,
    flower,
    hub,
    init,
    join,
    log,
    rehearse,
    show,
    simulate,
    use,
)
from unpooled.cli.console import printable
from unpooled.errors import InputError, UnpooledError


class _Group(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:
            click.echo("Stopped. The same command carries a `join` on.", err=True)
            raise click.exceptions.Exit(130) from None
        except MemoryError:
            error: UnpooledError = InputError(
                "There is not enough memory for the encoded table. Use fewer columns, fewer "
                "levels (a higher --min-count) or fewer --components."
            )
        except UnpooledError as raised:
            error = raised
        click.echo(f"Error: {printable(str(error))}", err=True)
        raise click.exceptions.Exit(error.exit_code)


@click.group(
    cls=_Group, context_settings={"help_option_names": ["-h", "--help"], "show_default": True}
)
@click.version_option(__version__, prog_name="unpooled")
def cli() -> None:
    """Train the model that the pooled table would give, without pooling the tables.

    Start with `unpooled demo`. Exit codes: 0 done, 2 bad input or usage, 3 a peer or the
    transport failed, 4 refused for privacy, 75 waiting.
    """


for command in (
    demo.demo,
    init.init,
    rehearse.rehearse,
    check.check,
    simulate.simulate,
    audit.audit,
    compare.compare,
    agreement.keygen,
    agreement.plan,
    join.join,
    app.app,
    hub.hub,
    flower.flower,
    log.log,
    show.show,
    use.predict,
    use.score,
    export.export,
):
    cli.add_command(command)


def with_paths_expanded(arguments: list[str]) -> list[str]:
    """Windows' shells leave `*` and `~` to the program. Click would expand them in any argument,
    and turn `--missing-values *` into the names of files."""
    if not arguments or (command := cli.commands.get(arguments[0])) is None:
        return arguments
    before_text = {
        flag
        for option in command.get_params(click.Context(command))
        if isinstance(option, click.Option)
        and not (option.is_flag or isinstance(option.type, click.Path) or option.name == "via")
        for flag in option.opts
    }
    expanded = arguments[:1]
    for before, argument in pairwise(arguments):
        if before in before_text or os.path.lexists(argument):
            expanded.append(argument)
        else:
            pattern = os.path.expanduser(argument)  # noqa: PTH111 (Path would respell an address)
            expanded += sorted(glob.glob(pattern, recursive=True)) or [pattern]  # noqa: PTH207
    return expanded


def main() -> None:
    # Idle BLAS threads spin, which starves parties that share a machine, and ours are small jobs.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(AttributeError):
            stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    cli(with_paths_expanded(sys.argv[1:]) if os.name == "nt" else None, prog_name="unpooled")
