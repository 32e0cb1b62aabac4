"""What each party says of its columns, and the one list of columns that follows from it."""

from collections.abc import Mapping
from typing import Literal

import msgspec
import numpy as np

from unpooled.errors import InputError
from unpooled.schema.encode import Warn
from unpooled.schema.events import code_beside_one, event_key, event_to_tell, refuse_two_codings
from unpooled.schema.naming import column_to_name, label_to_name, whole_column
from unpooled.schema.party_table import PartyTable, kind_of
from unpooled.schema.types import Block
from unpooled.study.base import Study
from unpooled.tables.column_format import Kind
from unpooled.tables.spelling import name_key
from unpooled.tables.table import Table
from unpooled.text import listed, quoted

_HOLDS = {"number": "numbers", "date": "dates", "yesno": "yes and no", "text": "text"}


class ColumnList(msgspec.Struct, frozen=True, kw_only=True):
    """What a party says of its columns.

    Under `dp` it leaves out all that depends on the rows: kinds, labels and LIBSVM indices.
    """

    form: Literal["table", "dense", "sparse", "LIBSVM"]
    label: str | None = None
    names: tuple[str, ...] = ()
    kinds: tuple[Kind, ...] = ()
    dropped: tuple[str, ...] = ()
    width: int = 0
    uses_zero: bool = False
    named_party: bool = False
    event: str = ""  # the outcome's value that this party's file makes the event
    beside_one: str = ""  # with --positive 1, whether the outcome's other value is 0 or 2
    codes: dict[str, dict[str, str]] = {}  # of each column read by its codes, each label's code

    @property
    def labels_in_words(self) -> str:
        """What it says of the event and of value labels, to follow the columns in a log."""
        said = [f"the event: {self.event}"] if self.event else []
        said += [f"the event is 1 beside {self.beside_one}"] if self.beside_one else []
        for name, codes in self.codes.items():
            pairs = ", ".join(f"{code} = {label}" for label, code in codes.items())
            said += [f"labels of {name}: {pairs}"] if pairs else []
        return "".join(f"; {part}" for part in said)


def column_list_of(party_table: PartyTable, study: Study) -> ColumnList:
    table, public = party_table.table, study.privacy.adds_noise
    label = party_table.label.name if party_table.label is not None else None
    event, beside_one = (
        tell(label_to_name(party_table, study), study) for tell in (event_to_tell, code_beside_one)
    )
    if isinstance(table, Table):
        names, dropped = party_table.names, party_table.dropped
        columns = (whole_column(party_table, name, study) for name in names)
        kinds = () if public else tuple(kind_of(column, study) for column in columns)
        return ColumnList(
            form="table",
            label=label,
            names=names,
            kinds=kinds,
            dropped=dropped,
            named_party=party_table.named_party,
            event=event,
            beside_one=beside_one,
            codes={} if public else _codes_of_labels(party_table, study),
        )
    values = table.values
    if not table.libsvm:
        form: Literal["dense", "sparse"] = "dense" if isinstance(values, np.ndarray) else "sparse"
        return ColumnList(
            form=form, label=label, width=values.shape[1], event=event, beside_one=beside_one
        )
    if public:
        return ColumnList(form="LIBSVM", label=label)
    assert not isinstance(values, np.ndarray)
    uses_zero = bool((values.indices == 0).any())
    return ColumnList(form="LIBSVM", label=label, width=values.shape[1], uses_zero=uses_zero)


def _codes_of_labels(party_table: PartyTable, study: Study) -> dict[str, dict[str, str]]:
    """As with levels, a label is named only if `min_count` rows hold it."""
    found = {}
    for name in filter(None, (*party_table.names, party_table.label_name)):
        if (book := (column := party_table.column(name)).unused_labels).is_recoding:
            tally = column_to_name(party_table, name, study).tally()
            counts = dict(zip(tally.keys, tally.counts.tolist(), strict=True))
            common = [code for code in book.labels if counts.get(code, 0) >= study.min_count]
            found[column.name] = {book.labels[code]: code for code in common}
    return found


def _match_codes(column_lists: Mapping[str, ColumnList]) -> None:
    """Stop if the study reads a column's codes, and one label has two of them."""
    seen: dict[tuple[str, str], tuple[str, str]] = {}
    for party, column_list in column_lists.items():
        for name, codes in column_list.codes.items():
            for label, code in codes.items():
                first, its_code = seen.setdefault((name_key(name), event_key(label)), (party, code))
                if its_code != code and first != party:
                    raise InputError(
                        f"Column {quoted(name)}: {quoted(label)} has the code {its_code} at "
                        f"{first} and {code} at {party}, and the study reads the codes. Name the "
                        "labels in their place, or recode the column at one party."
                    )


def match_columns(column_lists: Mapping[str, ColumnList], study: Study) -> None:
    """Stop unless all parties hold the same columns."""
    (first, ours), *rest = column_lists.items()
    for party, theirs in rest:
        if theirs.form != ours.form:
            raise InputError(
                f"{first} has a {ours.form} file and {party} has a {theirs.form} file, whose "
                "columns cannot be matched. All parties must use the same kind."
            )
        if ours.form in ("dense", "sparse") and theirs.width != ours.width:
            raise InputError(f"{first} has {ours.width} columns and {party} has {theirs.width}.")
        if theirs.named_party != ours.named_party:
            raise InputError(
                f'Only one of {first} and {party} has a column "party", so it is not clear what '
                "the study means by that name. Rename the column."
            )
    holders: dict[str, dict[str, str]] = {}
    for party, column_list in column_lists.items():
        for name in column_list.names:
            holders.setdefault(name_key(name), {})[party] = name
    faults = [
        f"{quoted(next(iter(held.values())))} is at {listed(held, quote=False)} but not at "
        + listed([party for party in column_lists if party not in held], quote=False)
        for held in holders.values()
        if len(held) < len(column_lists)
    ]
    if faults:
        shared = [held[first] for held in holders.values() if len(held) == len(column_lists)]
        example = ",".join(shared) if 0 < len(shared) <= 30 else "A,B"
        raise InputError(
            f"The parties' columns differ: {'; '.join(faults[:10])}"
            f"{'; and more' if len(faults) > 10 else ''}. Rename them, or choose the shared "
            f"columns with --features {quoted(example, 1000)}."
        )
    dropped = {name for column_list in column_lists.values() for name in column_list.dropped}
    if absent := [name for name in study.drop if name not in dropped]:
        raise InputError(f"--drop names {listed(absent)}, which no party has. Check the spelling.")
    _match_codes(column_lists)
    refuse_two_codings(ours.label, {name: own.beside_one for name, own in column_lists.items()})


def joint_kinds(column_lists: Mapping[str, ColumnList], warn: Warn) -> dict[str, Kind]:
    """What each column holds, in the first party's order. Columns with no values are left out."""
    said: dict[str, dict[Kind, str]] = {}
    for party, column_list in column_lists.items():
        for name, kind in zip(column_list.names, column_list.kinds, strict=False):
            if kind != "empty":
                said.setdefault(name_key(name), {}).setdefault(kind, party)
    kinds: dict[str, Kind] = {}
    for name in next(iter(column_lists.values())).names:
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
                f"Column {quoted(name)} holds {held}. Make it the same everywhere. If the numbers "
                "are codes of those levels, give both in a study file's dictionary, as `unpooled "
                f"init` does from value labels. If all its values are levels, pass --categorical "
                f"{quoted(name)}."
            )
    if any(own.names for own in column_lists.values()) and not kinds:
        raise InputError(
            "Every column is empty at every party, or no party has a row left, so there is "
            "nothing to train on. Check the columns, and the spelling of any level in --where."
        )
    return kinds


def joint_block(column_lists: Mapping[str, ColumnList]) -> Block:
    width = max(column_list.width for column_list in column_lists.values())
    if next(iter(column_lists.values())).form != "LIBSVM":
        return Block(width=width)
    first_index = 0 if any(column_list.uses_zero for column_list in column_lists.values()) else 1
    if width <= first_index:
        raise InputError("No row of any LIBSVM file has a value, so there is nothing to train on.")
    return Block(width=width - first_index, first_index=first_index)
