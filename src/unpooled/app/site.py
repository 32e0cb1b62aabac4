"""One site's record and its task. Only this process writes the record, under one lock."""

import math
import shutil
import subprocess
import sys
import threading
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from unpooled.app.events import Awaited, Ending, Event, Failure, Remark, Step
from unpooled.app.folder import RECORD, Folder
from unpooled.app.record import Check, Record, Survey, Task, load_record, save_record
from unpooled.errors import InputError

TABLES = "uploaded"  # the folder of the app's own copies of tables
# What stops holding when the plan, the table or the matching changes.
UNCHECKED: dict[str, Any] = {"check": None, "agreed": "", "outcome": None, "error": None}
UNMATCHED: dict[str, Any] = UNCHECKED | {"sources": None, "matched": False, "skip": []}

_SHORT_WAIT = 12.0  # seconds, before which a run that still waits says that the wait is long
_CRASHED = (
    "The work ended unexpectedly, perhaps for lack of memory. Nothing is lost, so try again. If it "
    "happens again, send the text in the app's own window to whoever installed it."
)


@dataclass
class Work:
    """A task under way, with what it has said."""

    process: "subprocess.Popen[bytes]"
    began: float = field(default_factory=time.monotonic)
    step: Step = field(default_factory=lambda: Step("Starting"))
    remarks: list[str] = field(default_factory=list)
    _awaited: tuple[float, list[str]] = field(default_factory=lambda: (0.0, []))  # until, and whom

    @property
    def seconds(self) -> int:
        return int(time.monotonic() - self.began)

    @property
    def awaited(self) -> list[str]:
        until, names = self._awaited
        return names if time.monotonic() < until else []

    def hear(self, event: Step | Awaited | Remark) -> None:
        if isinstance(event, Step):
            self.step, self._awaited = event, (0.0, [])
        elif isinstance(event, Awaited):
            until = math.inf if event.long else time.monotonic() + _SHORT_WAIT
            self._awaited = until, list(dict.fromkeys(event.parties))
        elif event.text not in self.remarks:
            self.remarks.append(event.text)


class Site:
    def __init__(self, root: Path) -> None:
        self.folder = Folder(root, load_record(root / RECORD))
        self.lock = threading.RLock()
        self.work: Work | None = None

    @property
    def record(self) -> Record:
        return self.folder.record

    def update(self, **changes: Any) -> None:
        with self.lock:
            record = replace(self.record, **changes)
            save_record(record, self.folder.root / RECORD)
            self.folder = Folder(self.folder.root, record)

    def resume(self) -> None:
        """Start again the task that was under way when the app last ended."""
        self.sweep()
        if self.record.task:
            self.start(self.record.task)

    def start(self, task: Task, **changes: Any) -> None:
        with self.lock:
            self.halt()
            self.update(**changes | {"task": task, "error": None})
            # -P keeps the working directory, which may hold anyone's files, off the import path.
            command = [sys.executable, "-P", "-m", "unpooled.app.worker", self.folder.root, task]
            process = subprocess.Popen(
                list(map(str, command)),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                start_new_session=True,  # Ctrl-C is for the app, which then ends the task
                creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
            )
            self.work = Work(process)
            threading.Thread(target=self._follow, args=(self.work, task), daemon=True).start()

    def halt(self) -> None:
        """End the task's process, and leave the record as it is. A run survives that."""
        with self.lock:
            if (work := self.work) is not None:
                self.work = None
                assert work.process.stdin is not None
                work.process.stdin.close()  # on Windows, `kill` may reach only a launcher
                try:
                    work.process.wait(2)
                except subprocess.TimeoutExpired:
                    work.process.kill()
                    work.process.wait()

    def stop(self) -> None:
        """End the task for good."""
        with self.lock:
            self.halt()
            self.update(task=None, incoming=None)

    def sweep(self) -> None:
        """Delete each copy of a table that is no longer in use."""
        root, uploads = self.folder.root, (self.record.table, self.record.incoming)
        used = {root / upload.folder for upload in uploads if upload}
        for path in set((root / TABLES).glob("copy-*")) - used:
            shutil.rmtree(path, ignore_errors=True)

    def _follow(self, work: Work, task: Task) -> None:
        ending: Ending = Failure(_CRASHED)
        decoder = msgspec.json.Decoder(Event)
        assert work.process.stdout is not None
        for line in work.process.stdout:
            if not line.endswith(b"\n"):  # the process was ended in the middle of it
                break
            if isinstance(event := decoder.decode(line), Step | Awaited | Remark):
                work.hear(event)
            else:
                ending = event
                break
        work.process.stdout.close()
        with self.lock:
            if self.work is work:
                self.halt()
                changes = self._after(ending, task) | {"task": None, "incoming": None}
                try:
                    self.update(**changes)
                except InputError as error:  # the disk is full, which the page can still say
                    unsaved = replace(self.record, task=None, error=(task, str(error)))
                    self.folder = Folder(self.folder.root, unsaved)
                self.sweep()

    def _after(self, ending: Ending, task: Task) -> dict[str, Any]:
        if isinstance(ending, Failure):
            return {"error": (task, ending.text)}
        if isinstance(ending, Survey):
            return UNMATCHED | {"table": self.record.incoming, "survey": ending}
        return {"check": ending} if isinstance(ending, Check) else {"outcome": ending}
