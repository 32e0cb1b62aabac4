"""Live streams between the parties of a run, for secure computation. Nothing is stored.

A binary frame starts with one byte: the recipient's place in the plan on its way in, and the
sender's on its way out. The rest is sealed. Text frames say who has come and who has gone.
"""

import asyncio
import contextlib
from collections import defaultdict

from starlette.websockets import WebSocket, WebSocketDisconnect

from unpooled.plan import Plan

_QUEUED_FRAMES = 256  # for each party; a sender waits beyond that, so memory stays bounded

_Room = dict[int, "asyncio.Queue[bytes | str]"]


class Streams:
    def __init__(self) -> None:
        self._rooms: defaultdict[tuple[bytes, str], _Room] = defaultdict(dict)

    async def serve(self, socket: WebSocket, plan: Plan, party: str) -> None:
        key, place = (plan.digest, socket.path_params["run"]), plan.names.index(party)
        if place in self._rooms.get(key, {}):
            await socket.close()
            return
        room = self._rooms[key]
        queue = room[place] = asyncio.Queue(_QUEUED_FRAMES)
        writer = None
        try:
            await socket.accept()
            writer = asyncio.create_task(_write(socket, queue))
            for other in list(room.values()):
                await other.put(f"here {' '.join(map(str, room))}")
            while frame := (await socket.receive()).get("bytes"):
                if (recipient := room.get(frame[0])) is not None:
                    await recipient.put(bytes([place]) + frame[1:])
        finally:
            del room[place]
            if not room:
                self._rooms.pop(key, None)
            if writer is not None:
                writer.cancel()
            while not queue.empty():  # frees any sender that waits for room here
                queue.get_nowait()
            for other in list(room.values()):
                await other.put(f"gone {place}")


async def _write(socket: WebSocket, queue: "asyncio.Queue[bytes | str]") -> None:
    while True:
        frame = await queue.get()
        with contextlib.suppress(WebSocketDisconnect, RuntimeError):
            await (socket.send_text(frame) if isinstance(frame, str) else socket.send_bytes(frame))
