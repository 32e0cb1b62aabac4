"""Files that the person chooses. Each lands in a new private folder, and is judged there."""

import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from starlette.datastructures import FormData, UploadFile

from unpooled.app.site import TABLES
from unpooled.errors import InputError
from unpooled.system.files import keep_private

SMALL, LARGE = 64 * 2**20, 4 * 2**30  # bytes: for a plan or a mapping; for a table or a model
_UNSAFE = re.compile(r'[\x00-\x1f<>:"|?*]|^\.+|[. ]+$')
_DEVICE = re.compile(r"(?i)(con|prn|aux|nul|com\d|lpt\d) *(\.|$)")


def too_large(limit: int) -> str:
    if limit == SMALL:
        return "That file is over 64 MiB, so it is not the one that is asked for. Choose another."
    return (
        "That is over 4 GiB, the most that this page takes. Compress a table with gzip, or take "
        "out the columns that the study does not use."
    )


def chosen(form: FormData, field: str) -> list[UploadFile]:
    return [own for own in form.getlist(field) if isinstance(own, UploadFile) and own.filename]


def name_of(upload: UploadFile) -> str:
    """Return its name without any folder, in a form that every system can store."""
    name = _UNSAFE.sub("_", re.split(r"[\\/]", upload.filename or "")[-1])[-60:] or "file"
    return f"_{name}" if _DEVICE.match(name) else name


def new_folder(root: Path) -> Path:
    (root / TABLES).mkdir(exist_ok=True)
    folder = Path(tempfile.mkdtemp(prefix="copy-", dir=root / TABLES))
    keep_private(folder)
    return folder


def store(upload: UploadFile, folder: Path) -> Path:
    if b"unpooled-private-key" in upload.file.read(512):
        raise InputError(
            f"{name_of(upload)} is a private key. Never pass it on, and choose another file."
        )
    upload.file.seek(0)
    folder.mkdir(exist_ok=True)
    with (path := folder / name_of(upload)).open("wb") as copy:
        shutil.copyfileobj(upload.file, copy)
    return path


@contextmanager
def received(form: FormData, field: str, root: Path) -> Iterator[Path]:
    """Hold the one file of this field for as long as the block runs, which may move it away."""
    if not (files := chosen(form, field)):
        raise InputError("No file was chosen. Choose one, and press the button again.")
    folder = new_folder(root)
    try:
        yield store(files[0], folder)
    finally:
        shutil.rmtree(folder, ignore_errors=True)
