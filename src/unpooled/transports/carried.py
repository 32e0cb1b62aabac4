"""A transport with a folder beside it, for the parties whose files are carried by hand."""

from collections.abc import Collection, Sequence

from unpooled.transports.base import Arrival, Transport
from unpooled.transports.folder import FolderTransport
from unpooled.transports.stream import Session, Stream
from unpooled.wire.envelope import parse_name

_LOOK_EVERY = 1.0  # seconds, at the folder


class WithCarriedFiles(Transport):
    """Nobody says who carries, so what is for anyone but a role goes both ways."""

    def __init__(self, usual: Transport, folder: FolderTransport, roles: Collection[str]) -> None:
        self._usual, self._folder, self._roles = usual, folder, roles
        self._found: list[Arrival] = []  # in the folder, while the other way fails

    def put(self, envelopes: Sequence[tuple[str, bytes]]) -> None:
        claims = ((parse_name(entry[0]), entry) for entry in envelopes)
        self._folder.put([entry for c, entry in claims if c and c.recipient not in self._roles])
        self._usual.put(envelopes)

    def arrivals(self, wait: float) -> list[Arrival]:
        self._found += self._folder.arrivals(0)
        others = self._usual.arrivals(0 if self._found else min(wait, _LOOK_EVERY))
        found, self._found = self._found, []
        return [*found, *others]

    def taken(self, names: Sequence[str]) -> None:
        self._folder.taken(names)
        self._usual.taken(names)

    def discard(self, names: Sequence[str]) -> None:
        self._folder.discard(names)
        self._usual.discard(names)

    def lost_its_store(self) -> bool:
        return self._usual.lost_its_store()

    def stream(self, session: Session) -> Stream:
        return self._usual.stream(session)

    def clear_streams(self, run: str) -> None:
        self._usual.clear_streams(run)

    def close(self) -> None:
        self._usual.close()
