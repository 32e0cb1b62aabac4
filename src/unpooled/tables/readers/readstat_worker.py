"""Runs ReadStat in a process of its own, which a damaged file can crash without harm.

It takes the file on standard input and its request as an argument, and writes MessagePack.
"""

import io
import json
import sys
import warnings
from typing import Any

import msgspec
import numpy as np
import pyreadstat


def parse(
    content: bytes, function: str, most_cells: int, options: dict[str, Any]
) -> dict[str, Any]:
    """Parse a file, but first check its size, since the library allocates all it claims."""
    read = getattr(pyreadstat, function)
    if function == "read_sas7bcat":
        formats = read(io.BytesIO(content), **options)[1].value_labels
        return {"formats": {name: [*labels.items()] for name, labels in formats.items()}}
    options |= {"output_format": "dict"}
    about = read(io.BytesIO(content), metadataonly=True, **options)[1]
    rows, width = about.number_rows or 0, about.number_columns
    if not width or rows * width > most_cells:
        return {"cells": rows * width}
    options |= {"user_missing": True} if function == "read_sav" else {}
    limit = 0 if rows else most_cells // width + 1  # some files do not count their rows
    table, about = read(
        io.BytesIO(content), disable_datetime_conversion=True, row_limit=limit, **options
    )
    if len(table) != width:
        raise ValueError
    columns = [_column(name, values, about) for name, values in table.items()]
    return {"cells": sum(map(len, table.values())), "columns": columns}


def _column(name: str, values: Any, about: Any) -> dict[str, Any]:
    kind = about.readstat_variable_types[name]
    return {
        "name": name or "",
        "kind": kind,
        "shown": about.original_variable_types[name] or "",
        "labels": [*about.variable_value_labels.get(name, {}).items()],
        "missing": [(span["lo"], span["hi"]) for span in about.missing_ranges.get(name, ())],
        "texts": [text or "" for text in values] if kind == "string" else [],
        "numbers": b"" if kind == "string" else np.array(values, np.float64).tobytes(),
    }


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    try:
        answer = msgspec.msgpack.encode(parse(sys.stdin.buffer.read(), *json.loads(sys.argv[1])))
    except Exception as error:  # a damaged file can fail in any of the library's callbacks
        about_text = any(words in str(error) for words in ("encoding", "character set", "codec"))
        answer = msgspec.msgpack.encode({"fault": "encoding" if about_text else "damage"})
    sys.stdout.buffer.write(answer)
