"""How far a site has come, as it is kept in `app.json` so that a restart can carry on."""

from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec import Struct, field

from unpooled.errors import InputError
from unpooled.runs.consent_page import Consent
from unpooled.system.files import load_file, save_file

FORMAT = "unpooled-app"
VERSION = 1

Task = Literal["read", "check", "run"]


class Upload(Struct, frozen=True):
    """A table that the person has chosen."""

    folder: str  # in the app's folder, holding nothing but this table's files
    file: str  # empty if the folder itself is the table
    reading: dict[str, Any] = field(default_factory=dict)  # the fields of `ReadOptions`


class Value(Struct, frozen=True):
    text: str  # its label, if the file has one
    rows: int
    code: str = ""  # what stands behind a label


class FileColumn(Struct, frozen=True):
    name: str
    kind: str  # number, date, text, yesno or empty; mixed if some cells stray from the rest
    values: list[Value] | None = None  # all of them, unless there are too many
    span: tuple[float, float] | None = None  # of numbers or dates
    usual: tuple[float, float] | None = None  # the same without a twentieth at each end


class Survey(Struct, frozen=True, tag="survey"):
    """What a table holds, for matching it to the study."""

    rows: int
    columns: list[FileColumn]
    notes: list[str]


class Tried(Struct, frozen=True):
    """What became of one analysis in a check."""

    name: str  # empty in a plan without a study file
    rows: int | None
    problems: list[str]
    standing_out: list[str]


class Check(Struct, frozen=True, tag="check"):
    problems: list[str]  # of the table as a whole
    analyses: list[Tried]
    warnings: list[str]
    consent: Consent | None  # once nothing stands in the way
    earlier_use: str = ""  # what the ledger says of this table


class Route(Struct, frozen=True):
    way: Literal["hub", "folder", "carry"]
    address: str = ""  # of the hub or the shared folder
    takes_carried: bool = False  # whether other sites bring their files here by hand


class Outcome(Struct, frozen=True, tag="outcome"):
    """How the last attempt at the run ended, unless that was with an error."""

    awaited: list[str] = field(default_factory=list)  # empty if the run has finished
    carry_to: list[str] = field(default_factory=list)
    files: list[str] = field(default_factory=list)  # the results, within the run's folder
    failures: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


class Record(Struct, frozen=True):
    format: str = FORMAT
    version: int = VERSION
    run: int = 1
    table: Upload | None = None
    incoming: Upload | None = None  # takes the table's place once it has been read
    survey: Survey | None = None
    sources: dict[str, str] | None = None  # the file's column for each of the study's
    matched: bool = False
    skip: list[str] = field(default_factory=list)
    check: Check | None = None
    agreed: str = ""  # when, if the person has agreed to the check's consent
    route: Route | None = None
    started: bool = False  # whether this run has been started at all
    task: Task | None = None  # under way, and so to be started again after a restart
    error: tuple[Task, str] | None = None  # with which the last task ended
    outcome: Outcome | None = None

    @property
    def finished(self) -> bool:
        return self.outcome is not None and not self.outcome.awaited


class _Heading(Struct):
    format: Literal["unpooled-app"]
    version: int


def load_record(path: Path) -> Record:
    if not path.exists():
        return Record()
    content = load_file(path, "app's record")
    try:
        if msgspec.json.decode(content, type=_Heading).version <= VERSION:
            return msgspec.json.decode(content, type=Record)
    except msgspec.DecodeError:
        raise InputError(
            f"{path} is damaged, or is not this app's. Move it away, and go through the page's "
            "steps again; the key and any run under way are kept."
        ) from None
    raise InputError(f"{path} was written by a newer unpooled. Upgrade unpooled.")


def save_record(record: Record, path: Path) -> None:
    """Write it for its owner alone, since it quotes cells."""
    save_file(path, msgspec.json.format(msgspec.json.encode(record)), private=True)
