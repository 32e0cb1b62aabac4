"""Runs the engine in a process of its own, and carries its messages over the channel.

SPU waits for its peers in C++ threads that cannot be interrupted, aborts on some errors, and writes
to the terminal. A process can be stopped at any moment, and its output thrown away.
"""

import importlib.util
import os
import platform
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from unpooled.errors import BeyondEngine, InputError, PeerError, UnpooledError
from unpooled.mpc.channel import Channel, Logged
from unpooled.mpc.job import Job
from unpooled.mpc.spu.pipe import FrameKind, Pipe
from unpooled.study.base import Study
from unpooled.wire.codec import decode, encode

# The first byte of every message between parties. The last message of a call is a bare mark, so
# that no thread is left waiting to take a message that belongs to whatever comes next.
_MESSAGE, _FINISHED, _STOPPED = b"m", b"f", b"s"


def require_spu(study: Study) -> None:
    """If the study needs SPU and it is missing, say why, how to get it and how to do without."""
    if study.engine == "spu" and not importlib.util.find_spec("spu"):
        raise BeyondEngine(
            f"--engine spu needs SecretFlow's SPU{_how_to_install()} The built-in engine needs "
            "nothing more: write the plan without --engine spu."
        )


def _how_to_install() -> str:
    install = 'pip install ".[mpc]"'
    system = platform.system(), platform.machine()
    if system not in (("Linux", "x86_64"), ("Linux", "aarch64"), ("Darwin", "arm64")):
        return (
            ", which runs only on Linux (WSL will do) and on macOS with Apple silicon. "
            f"There, in the clone of unpooled and with Python 3.11, run `{install}`."
        )
    if sys.version_info[:2] != (3, 11):
        return (
            ", which runs only on Python 3.11. In the clone of unpooled, run "
            f"`python3.11 -m venv .venv-mpc && .venv-mpc/bin/{install}`, "
            "and then use .venv-mpc/bin/unpooled."
        )
    return f". In the clone of unpooled, run `{install}`."


def run_on_spu(channel: Channel, job: Job, progress: Callable[[int], None]) -> bytes:
    """Run the job and wait for its answer. SPU is loaded only in the engine's own process."""
    with tempfile.TemporaryDirectory(prefix="unpooled-", ignore_cleanup_errors=True) as folder:
        near, far = socket.socketpair()
        pipe = Pipe(near)
        with far:
            process = _start(far, folder)
        try:
            return _Host(channel, pipe, process).serve(job, progress)
        finally:
            process.kill()
            process.wait()
            pipe.close()


def _start(end: socket.socket, folder: str) -> subprocess.Popen[bytes]:
    paths = os.pathsep.join(str(Path(path).resolve()) for path in sys.path)
    return subprocess.Popen(
        [sys.executable, "-m", "unpooled.mpc.spu.worker", str(end.fileno()), folder],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        pass_fds=[end.fileno()],
        cwd=folder,
        env={**os.environ, "PYTHONPATH": paths, "TMPDIR": folder},
        start_new_session=True,  # Ctrl-C is for the party, which then stops its engine
    )


class _Host:
    def __init__(self, channel: Channel, pipe: Pipe, process: subprocess.Popen[bytes]) -> None:
        self._channel, self._pipe, self._process = channel, pipe, process
        self._peers = [name for name in channel.names if name != channel.name]
        self._listening = set(self._peers)
        self._change = threading.Condition()
        self._error: Exception | None = None

    def serve(self, job: Job, progress: Callable[[int], None]) -> bytes:
        for peer in self._peers:
            threading.Thread(target=self._listen, args=(peer,), daemon=True).start()
        try:
            modules = job.program.modules()
            with suppress(OSError):  # if the process has gone, the next read says so
                self._pipe.write(FrameKind.JOB, encode((self._channel.name, modules, job)))
            done = self._relay(progress)
        except PeerError:
            raise  # the others hear of it from the channel, which names the right party
        except BaseException:
            self._mark(_STOPPED)
            raise
        self._mark(_FINISHED)
        with self._change:  # a peer that goes now takes nothing from the result
            self._change.wait_for(lambda: self._error or not self._listening)
        return done

    def _relay(self, progress: Callable[[int], None]) -> bytes:
        while True:
            try:
                kind, rank, content = self._pipe.read()
            except EOFError:
                raise self._error or self._crash() from None
            if kind == FrameKind.MESSAGE:
                self._channel.send(self._channel.names[rank], _MESSAGE + content)
            elif kind == FrameKind.PROGRESS:
                progress(decode(content, int))
            elif kind == FrameKind.OPENING:
                if isinstance(self._channel, Logged):
                    self._channel.opening(content.decode())
            elif kind == FrameKind.RESULT:
                return content
            elif kind == FrameKind.REFUSED:
                raise InputError(content.decode())
            else:
                raise UnpooledError(f"The secure engine failed: {content.decode()}")

    def _listen(self, peer: str) -> None:
        rank = self._channel.names.index(peer)
        try:
            while (content := self._channel.receive(peer)) != _FINISHED:
                if not content.startswith(_MESSAGE):
                    raise PeerError(f"{peer} stopped the secure computation. Ask there why.")
                with suppress(OSError):
                    self._pipe.write(FrameKind.MESSAGE, memoryview(content)[1:], rank)
        except Exception as error:
            self._error = self._error or error
            self._process.kill()
        with self._change:
            self._listening.remove(peer)
            self._change.notify()

    def _mark(self, mark: bytes) -> None:
        for peer in self._peers:
            with suppress(PeerError):
                self._channel.send(peer, mark)

    def _crash(self) -> UnpooledError:
        return UnpooledError(
            f"The secure engine's process ended with status {self._process.wait()}. It may have "
            "run out of memory; if so, use fewer rows or columns."
        )
