"""The process of one task, so that the page answers meanwhile and Stop always works."""

import os
import sys
import threading
import traceback
from collections.abc import Callable
from pathlib import Path

import msgspec

from unpooled.app.checking import check
from unpooled.app.events import Ending, Event, Failure, Reporter
from unpooled.app.folder import RECORD, Folder
from unpooled.app.record import load_record
from unpooled.app.running import run
from unpooled.app.surveying import survey
from unpooled.errors import UnpooledError

_TASKS: dict[str, Callable[[Folder, Reporter], Ending]] = {
    "read": survey,
    "check": check,
    "run": run,
}
_NO_MEMORY = (
    "This computer has too little memory for the table. Close other programs, or take the "
    "columns that the study does not use out of the file, and try again."
)


def main(root: Path, task: str) -> None:
    events = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # so that nothing which a library prints is taken for an event
    _end_with_the_app()

    def tell(event: Event) -> None:
        events.write(msgspec.json.encode(event) + b"\n")
        events.flush()

    try:
        tell(_TASKS[task](Folder(root, load_record(root / RECORD)), Reporter(tell)))
    except UnpooledError as error:
        tell(Failure(str(error)))
    except MemoryError:
        tell(Failure(_NO_MEMORY))
    except Exception:
        traceback.print_exc()  # the app then says that the task ended unexpectedly


def _end_with_the_app() -> None:
    """Exit when the app's end of standard input closes, as it does if the app is killed.

    The pipe is moved off standard input first. On Windows, a read that is blocked there would
    also block the loading of libraries and the start of other processes.
    """
    pipe = os.dup(0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)

    def watch() -> None:
        os.read(pipe, 1)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])
