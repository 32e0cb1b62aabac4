"""What one party has at the end of a run."""

from dataclasses import dataclass

import msgspec

from unpooled.evidence import Local
from unpooled.listener import Progress
from unpooled.model import Model, parse_model


class _Stored(msgspec.Struct):
    model: str
    history: list[Progress]
    local: Local | None


@dataclass(frozen=True)
class Result:
    model: Model
    history: list[Progress]
    local: Local | None

    def to_json(self) -> str:
        stored = _Stored(self.model.to_bytes().decode(), self.history, self.local)
        return msgspec.json.encode(stored).decode()

    @classmethod
    def from_json(cls, text: str) -> "Result":
        stored = msgspec.json.decode(text, type=_Stored)
        return cls(
            parse_model(stored.model.encode(), "The journal's model"), stored.history, stored.local
        )
