"""Envelopes that are carried by hand: one zip file for each recipient, and the way back in."""

import io
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path

from starlette.datastructures import UploadFile

from unpooled.app.folder import Folder
from unpooled.app.uploads import name_of
from unpooled.errors import InputError
from unpooled.system.files import save_file
from unpooled.wire.envelope import MAX_BYTES, Rejected, parse_name, verify


def outgoing(folder: Folder) -> dict[str, list[Path]]:
    """List, by recipient, the envelopes from this site that someone has to carry."""
    route, outcome, plan, own = folder.record.route, folder.record.outcome, folder.plan, folder.name
    if not (route and plan and (route.way == "carry" or route.takes_carried)):
        return {}
    recipients = [name for name in plan.names if route.way == "carry" or name not in plan.roles]
    if outcome and folder.record.finished and route.way != "folder":
        recipients = outcome.carry_to
    found = {
        name: [
            path
            for path in sorted(folder.mail.glob(f"to-{name}.from-{own}.*.envelope"))
            if not path.is_symlink()
        ]
        for name in recipients
    }
    return {name: paths for name, paths in found.items() if paths}


def zipped(paths: list[Path]) -> bytes:
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", strict_timestamps=False) as archive:
        for path in paths:
            archive.write(path, path.name)
    return content.getvalue()


def take_in(upload: UploadFile, folder: Folder) -> None:
    """Put the envelopes of a chosen file where the run looks for them, if they are for it."""
    plan, own, taken = folder.plan, folder.name, False
    assert plan is not None
    for name, envelope in _envelopes(upload):
        if (claim := parse_name(name)) is None or claim.recipient != own:
            continue
        try:
            verify(envelope, plan)
        except Rejected as reason:
            raise InputError(
                f"A file from {claim.sender} cannot be used, since {reason}. Ask for it again."
            ) from None
        folder.mail.mkdir(exist_ok=True)
        save_file(folder.mail / name, envelope)
        taken = True
    if not taken:
        raise InputError(
            f"{name_of(upload)} holds nothing for {own}. Choose the files whose names begin with "
            f"to-{own}, and do not rename those that end in .envelope."
        )


def _envelopes(upload: UploadFile) -> Iterator[tuple[str, bytes]]:
    if not (upload.filename or "").lower().endswith(".zip"):
        yield upload.filename or "", upload.file.read(MAX_BYTES)
        return
    try:
        with zipfile.ZipFile(upload.file) as archive:
            for entry in archive.infolist():
                if parse_name(name := entry.filename.rpartition("/")[2]):
                    with archive.open(entry) as packed:
                        yield name, packed.read(MAX_BYTES)
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError):
        raise InputError(
            f"{name_of(upload)} is damaged, or has a password. Ask its sender for it again."
        ) from None
