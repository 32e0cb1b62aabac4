"""What a party and a hub say to each other. docs/wire.md lists the routes."""

from typing import Annotated

import msgspec

LONGEST_POLL = 25.0
FRAME_BYTES = 2**18  # of a message, in one frame of a live stream
PARTY_HEADER = "Unpooled-Party"


class Poll(msgspec.Struct, frozen=True):
    store: str  # the store that `after` counts in; another one is listed from its start
    after: Annotated[int, msgspec.Meta(ge=0, lt=2**62)]
    wait: Annotated[float, msgspec.Meta(ge=0, le=LONGEST_POLL)]
    done: list[str]  # envelopes that the party has in its journal, and the hub may drop


class Listed(msgspec.Struct, frozen=True):
    name: str
    size: int
    content: bytes | None  # a small envelope comes with the listing


class Listing(msgspec.Struct, frozen=True):
    store: str
    after: int
    envelopes: list[Listed]
    more: bool


def login_text(challenge: str, plan: bytes, party: str) -> bytes:
    """What a party signs to prove who it is. It cannot be mistaken for an envelope."""
    return f"unpooled hub login\n{plan.hex()}\n{party}\n{challenge}".encode()
