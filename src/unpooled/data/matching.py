"""What each party says of its columns, and the one list of columns that follows from it."""

from collections.abc import Callable, Mapping
from typing import Literal

import msgspec
import numpy as np

from unpooled.data.column import Kind
from unpooled.data.holding import Holding, kind_of
from unpooled.data.table import Table
from unpooled.data.text import listed, name_key, quoted
from unpooled.errors import InputError
from unpooled.schema import Block
from unpooled.study import Study

_HOLDS = {"number": "numbers", "date": "dates", "yesno": "yes and no", "text": "text"}


class Header(msgspec.Struct, frozen=True, kw_only=True):
    """Under `dp` it leaves out all that depends on the rows: kinds and LIBSVM indices."""

    form: Literal["table", "dense", "sparse", "LIBSVM"]
    label: str | None = None
    names: tuple[str, ...] = ()
    kinds: tuple[Kind, ...] = ()
    dropped: tuple[str, ...] = ()
    width: int = 0
    uses_zero: bool = False


def header_of(holding: Holding, study: Study) -> Header:
    table, public = holding.table, study.privacy == "dp"
    label = holding.label.name if holding.label is not None else None
    if isinstance(table, Table):
        kinds = () if public else tuple(kind_of(holding.column(n), study) for n in holding.names)
        return Header(
            form="table", label=label, names=holding.names, kinds=kinds, dropped=holding.dropped
        )
    values = table.values
    if not table.libsvm:
        form: Literal["dense", "sparse"] = "dense" if isinstance(values, np.ndarray) else "sparse"
        return Header(form=form, label=label, width=values.shape[1])
    if public:
        return Header(form="LIBSVM", label=label)
    assert not isinstance(values, np.ndarray)
    uses_zero = bool((values.indices == 0).any())
    return Header(form="LIBSVM", label=label, width=values.shape[1], uses_zero=uses_zero)


def match_headers(headers: Mapping[str, Header], study: Study) -> None:
    """Stop unless all parties hold the same columns."""
    (first, ours), *rest = headers.items()
    for party, theirs in rest:
        if theirs.form != ours.form:
            raise InputError(
                f"{first} has a {ours.form} file and {party} has a {theirs.form} file, whose "
                "columns cannot be matched. All parties must use the same kind."
            )
        if ours.form in ("dense", "sparse") and theirs.width != ours.width:
            raise InputError(f"{first} has {ours.width} columns and {party} has {theirs.width}.")
    holders: dict[str, dict[str, str]] = {}
    for party, header in headers.items():
        for name in header.names:
            holders.setdefault(name_key(name), {})[party] = name
    faults = [
        f"{quoted(next(iter(held.values())))} is at {listed(held, quote=False)} but not at "
        + listed([party for party in headers if party not in held], quote=False)
        for held in holders.values()
        if len(held) < len(headers)
    ]
    if faults:
        shared = [held[first] for held in holders.values() if len(held) == len(headers)]
        example = ",".join(shared) if 0 < len(shared) <= 30 else "A,B"
        raise InputError(
            f"The parties' columns differ: {'; '.join(faults[:10])}"
            f"{'; and more' * (len(faults) > 10)}. Rename them, or choose the shared columns "
            f"with --features {quoted(example, 1000)}."
        )
    dropped = {name for header in headers.values() for name in header.dropped}
    if absent := [name for name in study.drop if name not in dropped]:
        raise InputError(f"--drop names {listed(absent)}, which no party has. Check the spelling.")


def joint_kinds(headers: Mapping[str, Header], warn: Callable[[str], None]) -> dict[str, Kind]:
    """What each column holds, in the first party's order. Columns with no values are left out."""
    said: dict[str, dict[Kind, str]] = {}
    for party, header in headers.items():
        for name, kind in zip(header.names, header.kinds, strict=False):
            if kind != "empty":
                said.setdefault(name_key(name), {}).setdefault(kind, party)
    kinds: dict[str, Kind] = {}
    for name in next(iter(headers.values())).names:
        found = said.get(name_key(name), {})
        if not found:
            warn(f"Column {quoted(name)} is empty at every party, so it was left out.")
        elif len(found) == 1 or set(found) == {"yesno", "text"}:
            kinds[name] = "text" if "text" in found else next(iter(found))
        elif set(found) == {"yesno", "number"}:
            kinds[name] = "yesno"
        else:
            held = ", but ".join(f"{_HOLDS[kind]} at {party}" for kind, party in found.items())
            raise InputError(
                f"Column {quoted(name)} holds {held}. Make it the same everywhere, or pass "
                f"--categorical {quoted(name)} if all its values are levels."
            )
    if not kinds:
        raise InputError("Every column is empty at every party, so there is nothing to train on.")
    return kinds


def joint_block(headers: Mapping[str, Header]) -> Block:
    width = max(header.width for header in headers.values())
    if next(iter(headers.values())).form != "LIBSVM":
        return Block(width=width)
    first_index = 0 if any(header.uses_zero for header in headers.values()) else 1
    if width <= first_index:
        raise InputError("No row of any LIBSVM file has a value, so there is nothing to train on.")
    return Block(width=width - first_index, first_index=first_index)
