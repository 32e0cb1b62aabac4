"""The options that settle how one party's file is read."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Reading:
    """How one party's file is read. Each field is the command-line flag of the same name.

    `decimal`, `date_order` and `na` settle only what a file leaves ambiguous, so one value can
    serve several files that were saved in different ways.
    """

    separator: str | None = None
    encoding: str | None = None
    decimal: Literal["point", "comma"] | None = None
    date_order: Literal["dmy", "mdy"] | None = None
    na: Literal["missing", "text"] | None = None
    missing_values: tuple[str, ...] = ()
    sheet: str | None = None
    header_line: int | None = None
