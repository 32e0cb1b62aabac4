"""Every role on this machine, a thread each. They share nothing but bytes."""

import threading
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from queue import SimpleQueue
from typing import TypeVar

from unpooled.errors import PeerError
from unpooled.mpc.channel import Channel

T = TypeVar("T")
_Queues = Mapping[tuple[str, str], SimpleQueue[tuple[bytes, int] | PeerError]]


@dataclass
class Traffic:
    sizes: Counter[tuple[str, str]] = field(default_factory=Counter)  # by sender and recipient
    turns: int = 0  # the longest chain of messages of which each waited for the one before


class _MemoryChannel:
    def __init__(
        self, name: str, names: tuple[str, ...], queues: _Queues, traffic: Traffic
    ) -> None:
        self.name, self.names, self._queues, self._traffic = name, names, queues, traffic
        self._turn = traffic.turns

    def send(self, recipient: str, content: bytes) -> None:
        self._traffic.sizes[self.name, recipient] += len(content)
        self._queues[self.name, recipient].put((content, self._turn + 1))

    def receive(self, sender: str) -> bytes:
        queue = self._queues[sender, self.name]
        message = queue.get()
        if isinstance(message, PeerError):
            queue.put(message)
            raise PeerError(*message.args)
        self._turn = max(self._turn, message[1])
        self._traffic.turns = max(self._traffic.turns, self._turn)
        return message[0]


def run_locally(
    jobs: Mapping[str, Callable[[Channel], T]], traffic: Traffic | None = None
) -> dict[str, T]:
    """Run each role's job. If one fails, the rest are stopped and its error is raised."""
    names, traffic = tuple(jobs), traffic or Traffic()
    queues: _Queues = {(a, b): SimpleQueue() for a in names for b in names}
    channels = {name: _MemoryChannel(name, names, queues, traffic) for name in names}
    results: dict[str, T] = {}
    errors: list[BaseException] = []

    def stop(reason: str) -> None:
        for queue in queues.values():
            queue.put(PeerError(reason))

    def play(name: str) -> None:
        try:
            results[name] = jobs[name](channels[name])
        except BaseException as error:
            errors.append(error)
            stop(f"{name} has stopped.")
        else:  # as on a real stream, to wait for a role that has finished is an error
            for peer in names:
                queues[name, peer].put(PeerError(f"{name} left the secure computation."))

    threads = [threading.Thread(target=play, args=(name,), daemon=True) for name in names]
    for thread in threads:
        thread.start()
    try:
        for thread in threads:
            thread.join()
    finally:
        stop("The run was interrupted.")
        for thread in threads:
            thread.join()
    if errors:
        # A PeerError is most often the echo of another party's own error.
        raise next((error for error in errors if not isinstance(error, PeerError)), errors[0])
    return {name: results[name] for name in names}
