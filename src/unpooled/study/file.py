"""The study file: a data dictionary and several analyses, in TOML that people write by hand."""

import codecs
import re
import tomllib
import unicodedata
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from unpooled.errors import InputError
from unpooled.study.base import Study
from unpooled.study.dictionary import Declarations, Entry, short_text
from unpooled.system.files import load_file
from unpooled.text import quoted

FORMAT = "unpooled-study"
VERSION = 2
MAX_ANALYSES = 64

_MOST_KEY_PARTS = 32
_KEY_PART = r"""(?:[A-Za-z0-9_-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')"""
_LONG_KEY = re.compile(
    rf"(?m)(?:^|[{{,])[ \t\[]*+(?:{_KEY_PART}[ \t]*+\.[ \t]*+){{{_MOST_KEY_PARTS}}}"
)
_NAME = re.compile(r"\w([\w .-]{0,58}\w)?")
_WINDOWS_DEVICE = re.compile(r"(?i)(con|prn|aux|nul|com\d|lpt\d) *(\..*)?")


@dataclass(frozen=True)
class StudyFile:
    overall: Study  # what the analyses share: the level, the roles, the columns and the budget
    dictionary: dict[str, Entry]
    analyses: dict[str, Study]
    written: dict[str, Any]  # the file's values, less its format, and `gathered`

    def __post_init__(self) -> None:
        """Give each study the title and the dictionary, which go with it into its result."""
        told = {"title": self.title, "dictionary": self.dictionary}
        analyses = {k: msgspec.structs.replace(v, **told) for k, v in self.analyses.items()}
        object.__setattr__(self, "overall", msgspec.structs.replace(self.overall, **told))
        object.__setattr__(self, "analyses", analyses)

    @property
    def title(self) -> str:
        return _declarations(self.written).title

    def with_roles(self, overall: Study) -> "StudyFile":
        """With the engine and those who compute as `overall` has settled them."""
        roles = {"engine": overall.engine, "compute": overall.compute}
        analyses = {k: msgspec.structs.replace(v, **roles) for k, v in self.analyses.items()}
        written = self.written | {name: value for name, value in roles.items() if value}
        return StudyFile(overall, self.dictionary, analyses, written)


def parse_toml(text: str) -> dict[str, Any]:
    """Parse TOML. A key of very many dotted parts is refused, since it would take gigabytes."""
    if found := _LONG_KEY.search(text):
        line = text.count("\n", 0, found.start()) + 1
        raise ValueError(f"the key at line {line} has over {_MOST_KEY_PARTS} dotted parts")
    return tomllib.loads(text)


def read_handwritten(path: str | Path, what: str) -> dict[str, Any]:
    """Read TOML that a person has written, in whichever editor."""
    raw = load_file(path, what)
    wide = raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))  # as PowerShell saves
    try:
        return parse_toml(raw.decode("utf-16" if wide else "utf-8-sig"))
    except UnicodeError:
        raise InputError(f"{path} is not text in UTF-8. Save it with that encoding.") from None
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"{path} is not valid TOML: {error}. Put text, and any name with a full stop or a "
            'space, in "straight quotes", and give each key once.'
        ) from None


def check_version(path: str | Path, version: int, newest: int) -> None:
    if version not in range(1, newest + 1):
        raise InputError(
            f"{path} has format version {version}, and this unpooled reads up to version "
            f"{newest}. Upgrade unpooled."
        )


def read_values(path: str | Path) -> dict[str, Any]:
    """The values in a study file, less its format."""
    values = read_handwritten(path, "study file")
    form, version = values.pop("format", None), values.get("version")
    if form == "unpooled-plan":
        raise InputError(
            f"{path} is a plan, not a study file. Pass the file that it was made from."
        )
    if form != FORMAT or not isinstance(version, int):
        raise InputError(
            f'{path} is not a study file, which begins with format = "{FORMAT}" and version = '
            f"{VERSION}. `unpooled init` drafts one."
        )
    check_version(path, version, VERSION)
    try:
        return gathered(values)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def gathered(values: dict[str, Any]) -> dict[str, Any]:
    """Put a study file's title, [columns] and [derived] together under the key `columns`."""
    if "derived" in values and values.get("version", 1) == 1:
        raise InputError(
            "[derived] needs version = 2. The changelog says what else that version changes."
        )
    title = short_text(values.get("title", ""), "title")
    rest = {key: value for key, value in values.items() if key not in Declarations._fields}
    return rest | {
        "columns": Declarations(title, values.get("columns", {}), values.get("derived", {}))
    }


def _declarations(values: Mapping[str, Any]) -> Declarations:
    given = values.get("columns", {})
    return given if isinstance(given, Declarations) else Declarations("", given, {})


def check_analysis_name(name: Any) -> str:
    """It names a file, on any system."""
    if not isinstance(name, str):
        raise InputError('It needs a name, as in name = "primary".')
    composed = unicodedata.normalize("NFC", name)
    if not _is_file_name(composed) or _WINDOWS_DEVICE.fullmatch(composed):
        raise InputError(
            f"{quoted(name)} cannot name a result's file. Use up to 60 letters, digits, hyphens "
            "and underscores, such as primary."
        )
    return composed


def _is_file_name(name: str) -> bool:
    """A mark, such as a Hindi vowel sign or an accent with no composed form, counts as a letter."""
    letters = ("a" if unicodedata.category(own).startswith("M") else own for own in name)
    return _NAME.fullmatch("".join(letters)) is not None


def toml_lines(values: Mapping[str, Any], under: str = "") -> Iterator[str]:
    """A study file's values. A plan holds them `under` a table of its own."""
    title, columns, derived = _declarations(values)
    yield from [toml_pair("title", title)] if title else ()
    yield from (toml_pair(k, v) for k, v in values.items() if k not in ("columns", "analysis"))
    for name, table in {"columns": columns, "derived": derived}.items():
        if table:
            yield from ("", f"[{under}{name}]", *map(toml_pair, table, table.values()))
    for analysis in values["analysis"]:
        yield from ("", f"[[{under}analysis]]", *map(toml_pair, analysis, analysis.values()))


def toml_pair(key: str, value: Any) -> str:
    return f"{key if re.fullmatch(r'[A-Za-z0-9_-]+', key) else _text(key)} = {_value(value)}"


def _value(value: Any) -> str:
    if isinstance(value, Mapping):
        return f"{{ {', '.join(map(toml_pair, value, value.values()))} }}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_value, value))}]"
    return str(value).lower() if isinstance(value, int | float) else _text(str(value))


def _text(text: str) -> str:
    """People review a plan before they join, so nothing in it is invisible or breaks a line."""
    plain = text.replace("\\", "\\\\").replace('"', '\\"')
    return '"' + "".join(c if c.isprintable() else f"\\U{ord(c):08x}" for c in plain) + '"'
