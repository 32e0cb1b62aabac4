"""What parties tell each other about a run itself. None of it is computed from rows."""

import secrets
from typing import Annotated

import msgspec

from unpooled.errors import Cause
from unpooled.protocols.link import malformed
from unpooled.runs.journal import Received
from unpooled.wire import codec
from unpooled.wire.envelope import VERSION

Nonce = Annotated[str, msgspec.Meta(pattern=r"^[0-9a-f]{24}\Z")]


class StartUp(msgspec.Struct, frozen=True):
    """A party has started, or has failed to. On the wire its tag is "knock"."""

    nonce: Nonce
    ready: bool  # False: it could not start, and has sent nothing else
    version: int = VERSION
    ended: dict[str, str] = {}  # its last run of this plan, as `finished` or `failed`


class Wait(msgspec.Struct, frozen=True):
    round: int
    awaited: list[str]


class Failure(msgspec.Struct, frozen=True):
    """A reason is given only if the parties have diverged."""

    cause: Cause | None = None
    party: str = ""
    after: int = 0  # the last round whose secure computation has given this party its result


class Offer(msgspec.Struct, frozen=True):
    """A role offers to make an attempt at the secure job of a round."""

    round: int
    nonce: Annotated[bytes, msgspec.Meta(min_length=16, max_length=16)]
    key: Annotated[bytes, msgspec.Meta(min_length=32, max_length=32)]  # for the sender's frames


def fresh_tag(kind: str) -> str:
    return f"{kind}-{secrets.token_hex(8)}"


def decoded(notice: Received, kind: type[codec.T]) -> codec.T:
    try:
        return codec.decode(notice.content, kind)
    except codec.MalformedError:
        raise malformed(notice.sender) from None
