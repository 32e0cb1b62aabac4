"""`unpooled app`."""

from pathlib import Path

import click

from unpooled.cli import options as shared


@click.command(short_help="Take part as one site, from a page in your browser.")
@shared.path_option(
    "--dir",
    "folder",
    metavar="DIR",
    help="Where the key, the runs and the results are kept.  [default: ~/unpooled-site]",
)
@click.option("--port", default=0, type=click.IntRange(0, 65535), help="0 picks a free one.")
@click.option("--no-browser", is_flag=True, help="Only print the page's address.")
def app(folder: Path | None, port: int, no_browser: bool) -> None:
    """Open a page that leads one site from its key to the report. Only this computer reaches it."""
    from unpooled.app.serve import serve

    def announce(address: str) -> None:
        click.echo(address)
        click.echo(
            "Open this address in a browser, and keep the app's window open while you take part. "
            "If it closes, start the app again: nothing is lost.",
            err=True,
        )

    serve(folder or Path.home() / "unpooled-site", port, not no_browser, announce)
