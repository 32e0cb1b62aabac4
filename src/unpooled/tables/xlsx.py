"""What has to be read from a workbook's own archive, because calamine does not report it."""

import html
import posixpath
import re
import zipfile
from collections.abc import Iterator
from xml.etree import ElementTree

from unpooled.errors import InputError
from unpooled.tables import limits
from unpooled.tables.file import check_unpacked_size

_USUAL = ("xl/workbook.xml", "xl/workbook.bin", "content.xml")
_LINKS = "_rels/.rels"
_CHUNK_BYTES = 2**22
_FILLED_CELL = re.compile(rb'<(?:\w+:)?c\s[^>]*?\br=["\']([A-Z]+)([0-9]+)["\'][^>]*(?<!/)>')
_ERROR = re.compile(rb'<(?:\w+:)?c\s[^>]*?\bt="e"[^>]*(?<!/)>.*?<(?:\w+:)?v>([^<]*)<', re.DOTALL)
_UNCOMPUTED = re.compile(
    rb'<c\s(?![^>]*t="str")[^>]*(?<!/)><f[^>]*(?<!/)>([^<]*)</f>(?:<v\s*/>|<v></v>)?</c>'
)


def check_archive(archive: zipfile.ZipFile, source: str) -> None:
    """Refuse a bomb, and an archive that is no workbook."""
    members = archive.infolist()
    unpacked, packed = sum(m.file_size for m in members), sum(m.compress_size for m in members)
    check_unpacked_size(source, unpacked, packed, limits.MAX_WORKBOOK_BYTES)
    if not ({*_USUAL} & set(archive.namelist()) or _workbook_part(archive)):
        raise InputError(f"{source} is a ZIP archive, but no workbook. Unpack the table first.")
    # The sizes are only claims. zipfile stops at each, and fails if the checksum then differs.
    for member in members:
        with archive.open(member) as stream:
            while stream.read(_CHUNK_BYTES):
                pass


def _workbook_part(archive: zipfile.ZipFile) -> str:
    """Return where an .xlsx file keeps its list of sheets, or "" for another kind of document."""
    names, part = archive.namelist(), "xl/workbook.xml"
    for link in ElementTree.fromstring(archive.read(_LINKS)) if _LINKS in names else ():
        if link.get("Type", "").endswith("/officeDocument"):
            part = link.attrib["Target"].lstrip("/")
    if part not in names or not part.endswith(".xml"):
        return ""
    return part if ElementTree.fromstring(archive.read(part)).tag.endswith("}workbook") else ""


def hidden_faults(archive: zipfile.ZipFile, sheet: str, place: str) -> dict[tuple[int, int], str]:
    """Find the error cells and uncomputed formulas of a sheet, by row and column from 0.

    calamine gives both as empty cells. It also allocates the whole rectangle round the filled
    cells, and ends the process if it cannot, so that size is checked here first.
    """
    faults: dict[tuple[int, int], str] = {}
    height = width = 0
    for xml in _sheet_xml(archive, sheet):
        cells = _FILLED_CELL.findall(xml)
        width = max([width, *map(_column_number, {letters for letters, _ in cells})])
        height = max([height, *map(int, {digits for _, digits in cells})])
        if height * width > limits.MAX_SHEET_CELLS:
            raise InputError(
                f"{place} spans over {limits.MAX_SHEET_CELLS:,} cells, the limit. "
                "Delete stray cells far from the table, or save it as CSV."
            )
        for sign, pattern, prefix in ((b't="e"', _ERROR, ""), (b"</f>", _UNCOMPUTED, "=")):
            for found in pattern.finditer(xml) if sign in xml else ():
                if cell := _FILLED_CELL.match(found[0]):
                    text = prefix + html.unescape(found[1].decode(errors="replace"))
                    faults[int(cell[2]) - 1, _column_number(cell[1]) - 1] = text
    return faults


def _sheet_xml(archive: zipfile.ZipFile, sheet: str) -> Iterator[bytes]:
    """Yield the sheet in pieces that end after a row, or nothing unless it is .xlsx."""
    if not (part := _workbook_part(archive)):
        return
    folder, name = posixpath.split(part)
    sheets = ElementTree.fromstring(archive.read(part)).findall(".//{*}sheet")
    entry = next(each for each in sheets if each.get("name") == sheet)
    link = next(value for key, value in entry.attrib.items() if key.endswith("}id"))
    links = ElementTree.fromstring(archive.read(posixpath.join(folder, f"_rels/{name}.rels")))
    target = next(each.attrib["Target"] for each in links if each.get("Id") == link)
    rest = b""
    with archive.open(posixpath.normpath(posixpath.join(folder, target)).lstrip("/")) as stream:
        while chunk := stream.read(_CHUNK_BYTES):
            rows, _, rest = (rest + chunk).rpartition(b"row>")
            yield rows
    yield rest


def _column_number(letters: bytes) -> int:
    number = 0
    for letter in letters[:8]:
        number = number * 26 + letter - ord("A") + 1
    return number
