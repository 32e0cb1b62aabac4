"""What a SuperNode's operator reads. None of it goes to the SuperLink."""

import hashlib
import traceback
from collections.abc import Iterable
from contextlib import suppress

from unpooled.cli.console import Console
from unpooled.errors import UnpooledError


class NodeLog(Console):
    """Every message replays the run in a new process, which would say the same things again."""

    def __init__(self, said: Iterable[bytes] = ()) -> None:
        super().__init__()
        self.said = set(said)  # digests

    def note(self, text: str) -> None:
        digest = hashlib.sha256(text.encode(errors="replace")).digest()
        if digest not in self.said:
            self.said.add(digest)
            super().note(text)

    def error(self, error: Exception) -> None:
        """Never raises: Flower would send the new error's text to the server."""
        with suppress(Exception):
            if isinstance(error, UnpooledError):
                self.note(f"Error: {error}")
            else:
                self.note("".join(traceback.format_exception(error)))
