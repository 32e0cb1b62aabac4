"""The engine's process. It does one job, and lives no longer than the party that started it."""

import importlib.util
import os
import resource
import shutil
import socket
import sys
import threading
from collections import deque
from typing import NoReturn

from unpooled.errors import InputError
from unpooled.mpc.job import Job
from unpooled.mpc.spu.pipe import FrameKind, Pipe
from unpooled.wire.codec import decode, encode


class _Inbox:
    """Reads the pipe without pause, so that the party is never blocked and its end is noticed."""

    def __init__(self, pipe: Pipe, folder: str) -> None:
        self._pipe, self._folder = pipe, folder
        self._waiting: dict[tuple[int, bytes] | None, deque[bytes]] = {}
        self._arrival = threading.Condition()

    def fill(self) -> NoReturn:
        try:
            while True:
                kind, rank, content = self._pipe.read()
                key = None
                if kind == FrameKind.MESSAGE:
                    topic, _, content = content.partition(b"\0")
                    key = rank, topic
                with self._arrival:
                    self._waiting.setdefault(key, deque()).append(content)
                    self._arrival.notify_all()
        finally:
            shutil.rmtree(self._folder, ignore_errors=True)
            os._exit(0)

    def take(self, key: tuple[int, bytes] | None) -> bytes:
        """Wait for the next message with this rank and topic, or with None for the job."""
        with self._arrival:
            self._arrival.wait_for(lambda: key in self._waiting)
            content = self._waiting[key].popleft()
            if not self._waiting[key]:
                del self._waiting[key]
            return content


class _PipeChannel:
    def __init__(self, name: str, names: tuple[str, ...], pipe: Pipe, inbox: _Inbox) -> None:
        self.name, self.names, self._pipe, self._inbox = name, names, pipe, inbox

    def send(self, recipient: str, content: bytes, topic: str = "") -> None:
        message = b"\0".join([topic.encode(), content])
        self._pipe.write(FrameKind.MESSAGE, message, self.names.index(recipient))

    def receive(self, sender: str, topic: str = "") -> bytes:
        return self._inbox.take((self.names.index(sender), topic.encode()))


def _work(pipe: Pipe, inbox: _Inbox) -> None:
    # SPU's `__init__` would load JAX, which takes a second and is of no use here.
    if spec := importlib.util.find_spec("spu"):
        sys.modules["spu"] = importlib.util.module_from_spec(spec)
    from unpooled.mpc.spu.cheetah import Cheetah

    name, modules, job = decode(inbox.take(None), tuple[str, list[str], Job])
    for module in modules:  # named by this party's own process, and never by a peer
        importlib.import_module(module)
    engine = Cheetah(_PipeChannel(name, job.roles, pipe, inbox))
    engine.opened.log = lambda name: pipe.write(FrameKind.OPENING, name.encode())
    engine.progress = lambda steps: pipe.write(FrameKind.PROGRESS, encode(steps))
    pipe.write(FrameKind.RESULT, job.run_on(engine))


def main() -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # a core file would hold the rows
    pipe = Pipe(socket.socket(fileno=int(sys.argv[1])))
    inbox = _Inbox(pipe, sys.argv[2])
    reader = threading.Thread(target=inbox.fill)
    reader.start()
    try:
        _work(pipe, inbox)
    except InputError as error:
        pipe.write(FrameKind.REFUSED, str(error).encode())
    except Exception as error:
        # SPU follows its message with a C++ stack trace.
        summary = str(error).partition("Stacktrace")[0].split()
        pipe.write(
            FrameKind.FAILED, " ".join([f"{type(error).__name__}:", *summary])[:400].encode()
        )
    reader.join()


if __name__ == "__main__":
    main()
