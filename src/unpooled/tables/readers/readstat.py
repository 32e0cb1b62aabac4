"""SPSS, Stata and SAS files, which the ReadStat library parses."""

import codecs
import json
import re
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np
import pyarrow as pa

from unpooled.errors import InputError
from unpooled.tables import arrow, limits
from unpooled.tables.arrow import Floats
from unpooled.tables.cells import Cells
from unpooled.tables.file import InputFile
from unpooled.tables.frames import named_columns
from unpooled.tables.locations import FileRows
from unpooled.tables.native import (
    check_cells,
    date_cells,
    number_cells,
    text_cells,
    without_missing,
)
from unpooled.tables.table import RawTable
from unpooled.text import listed

NAME = "an SPSS, Stata or SAS file"
IN_FOLDERS = False


class _Format(NamedTuple):
    name: str
    signature: bytes
    function: str  # of pyreadstat
    epoch: str
    dates: dict[str, float]  # the display formats of dates, and how many of their units make a day


class _Column(msgspec.Struct):
    name: str
    kind: str
    shown: str  # its display format
    labels: list[tuple[float | str, str]]
    missing: list[tuple[float | str, float | str]]
    texts: list[str]
    numbers: bytes


class _Parsed(msgspec.Struct):
    fault: str = ""
    cells: int = 0
    columns: list[_Column] = []
    formats: dict[str, list[tuple[float | str, str]]] = {}


_SECONDS, _BYTES_A_SECOND = 60, 50_000  # past these, the library is taken to be in a loop
_SPSS_DATES = {r"(?:[AEJS]?DATE|DATETIME|YMDHMS|MOYR|QYR|WKYR)[\d.]*": 86_400.0}
_STATA_DATES = {r"%-?t?d.*": 1.0, r"%-?t[cC].*": 86_400e3}
_SAS_DATES = {
    r"(?i)(?:DATETIME|DATEAMPM|MDYAMPM|DT(?:DATE|MONYY|WKDATX|YEAR|YYQC)|(?:[BE]|IS)8601[DL][TNZX]"
    r"|NLDATM[A-Z]*|[A-Z]{3}DFDT)[\d.]*": 86_400.0,
    r"(?i)(?:DATE|(?:DDMMYY|MMDDYY|YYMMDD|MMYY|YYMM|YYQR?)[BCDNPS]?|MONYY|YYMON|WEEKDAT[EX]"
    r"|WORDDAT[EX]|JULIAN|MINGUO|NENGO|(?:[BE]|IS)8601DA|NLDATE[A-Z]*"
    r"|[A-Z]{3}DF(?:DD|DE|MY|WDX|WKX))[\d.]*": 1.0,
}
_STATA_MONTHS = {"m": 1, "q": 3, "h": 6}
_SAS = rb"\0{12}\xc2\xea\x81"
_FORMATS = (
    _Format("an SPSS file", rb"\$FL[23]@", "read_sav", "1582-10-14", _SPSS_DATES),
    _Format(
        "an SPSS file", rb"(?s).{40}ASCII SPSS PORT FILE", "read_por", "1582-10-14", _SPSS_DATES
    ),
    _Format(
        "a Stata file", rb"<stata_dta>|[h-s][\0-\2]\x01", "read_dta", "1960-01-01", _STATA_DATES
    ),
    _Format("a SAS file", _SAS + rb"\x60", "read_sas7bdat", "1960-01-01", _SAS_DATES),
    _Format("a SAS file", rb"HEADER RECORD\*{7}LIB", "read_xport", "1960-01-01", _SAS_DATES),
)
_TRANSPORT_RECORD = 80
_MEMBER = b"HEADER RECORD*******MEMB"


def recognises(file: InputFile) -> bool:
    return any(re.match(form.signature, file.start) for form in _FORMATS)


def read(file: InputFile) -> RawTable:
    form = next(form for form in _FORMATS if re.match(form.signature, file.start))
    file.remarks.note(form.name.partition(" ")[2])
    file.check_unstreamed(form.name)
    if len(content := file.first_bytes(limits.MAX_NATIVE_BYTES + 1)) > limits.MAX_NATIVE_BYTES:
        check_cells(file, form.name, limits.MAX_NATIVE_CELLS + 1)
    if form.function == "read_xport":
        _check_transport(content, file.name)
    parsed = _parse(form.function, content, file, file.name)
    if parsed.cells > limits.MAX_COMPRESSION_RATIO * len(content):
        raise _damaged(file.name)
    check_cells(file, form.name, parsed.cells)
    if not (found := parsed.columns):
        raise InputError(f"{file.name} has no columns, or is damaged. Save it again.")
    if form.dates is _SAS_DATES:
        _add_sas_labels(found, file)
    names = [column.name for column in found]
    named = named_columns(names, lambda at: _cells(found[at], form), file.remarks)
    return RawTable(named, FileRows("row", range(1, parsed.cells // len(found) + 1)))


def _parse(function: str, content: bytes, file: InputFile, source: str) -> _Parsed:
    options = {}
    if file.options.encoding and function != "read_por":
        options["encoding"] = codecs.lookup(file.options.encoding).name.removesuffix("-sig")
    most = min(limits.MAX_NATIVE_CELLS, limits.MAX_COMPRESSION_RATIO * len(content))
    worker = [sys.executable, "-P", Path(__file__).with_name("readstat_worker.py")]
    try:
        done = subprocess.run(
            [*map(str, worker), json.dumps([function, most, options])],
            input=content,
            capture_output=True,
            check=True,
            timeout=_SECONDS + len(content) / _BYTES_A_SECOND,
        )
        parsed = msgspec.msgpack.decode(done.stdout, type=_Parsed)
    except (subprocess.SubprocessError, msgspec.DecodeError):
        raise _damaged(source) from None
    if parsed.fault == "encoding":
        raise InputError(
            f"{source} holds text in another encoding than expected, or is damaged. Pass its "
            "encoding, such as --encoding cp1252 for Western Windows, or utf-8."
        )
    if parsed.fault:
        raise _damaged(source)
    return parsed


def _damaged(source: str) -> InputError:
    return InputError(
        f"{source} is damaged, cut off, or of a version that cannot be read. Copy it again, or "
        "save it as CSV."
    )


def _check_transport(content: bytes, source: str) -> None:
    """Refuse a file that is cut off, or whose second table would be read as rows."""
    if (members := content.count(_MEMBER)) > 1:
        raise InputError(f"{source} holds {members} tables. Export the one that is needed alone.")
    if len(content) % _TRANSPORT_RECORD:
        raise _damaged(source)


def _add_sas_labels(columns: list[_Column], file: InputFile) -> None:
    """Give the columns their labels from SAS's catalogue of formats, if it is there."""
    stem = re.sub(r"(?i)\.(gz|bz2|xz)$", "", file.path.name)
    names = (Path(stem).with_suffix(".sas7bcat").name, "formats.sas7bcat")
    beside = map(file.path.with_name, names)
    if (path := next((path for path in beside if path.is_file()), None)) is None:
        return
    formats = _parse("read_sas7bcat", path.read_bytes(), file, str(path)).formats
    formats = {_format_name(name): labels for name, labels in formats.items()}
    for column in columns:
        column.labels = formats.get(_format_name(column.shown), []) if column.shown else []
    if found := [column.name for column in columns if column.labels]:
        file.remarks.note(f"labels of {listed(found, most=5)} from {path.name}")
    else:
        file.remarks.warn(f"no column has a format of {path.name}, so none has labels")


def _format_name(shown: str) -> str:
    """Strip the width and the full stop that may follow a format's name, as in `SEX8.`."""
    return shown.rstrip("0123456789.").upper()


def _cells(column: _Column, form: _Format) -> Cells:
    if column.kind == "string":
        named = {code: label for code, label in column.labels if isinstance(code, str)}
        return text_cells(column.texts, named, [str(low) for low, _ in column.missing])
    values = np.frombuffer(column.numbers)
    if column.kind == "float":  # as it was typed: 22.4, and not 22.399999618
        typed = arrow.from_numpy(values.astype(np.float32)).cast(pa.string()).cast(pa.float64())
        values = arrow.to_numpy(typed, np.float64)
    # A code that is text names a tagged missing value, such as Stata's .a.
    missing = [
        (low, high)
        for low, high in column.missing
        if isinstance(low, float) and isinstance(high, float)
    ]
    if (days := _days(without_missing(values, missing), column.shown, form)) is not None:
        return date_cells(days)
    labels = {
        code: text for code, text in column.labels if isinstance(code, float) and code == code
    }
    return number_cells(values, labels, missing)


def _days(values: Floats, shown: str, form: _Format) -> Floats | None:
    """Return days since 1970 if the column is shown as dates. A period becomes its first day."""
    for pattern, per_day in form.dates.items():
        if re.fullmatch(pattern, shown):
            return values / per_day + int(np.datetime64(form.epoch).astype(np.int64))
    if not (period := re.match("%-?t([wmqh])", shown)):
        return None
    whole = np.floor(np.nan_to_num(values).clip(-1e7, 1e7)).astype(np.int64)
    if period[1] == "w":  # every year has 52
        months, days = whole // 52 * 12, whole % 52 * 7
    else:
        months, days = whole * _STATA_MONTHS[period[1]], 0 * whole
    starts = (np.datetime64(form.epoch, "M") + months).astype("datetime64[D]").astype(np.int64)
    return np.where(np.isnan(values), np.nan, starts + days)
