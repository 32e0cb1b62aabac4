"""What one party has at the end of a run."""

from dataclasses import dataclass

import msgspec

from unpooled.evidence import Local
from unpooled.listener import Progress
from unpooled.model import Model, parse_model


class JointScores(msgspec.Struct, frozen=True):
    """What joint scoring gave the label's holder."""

    ids: list[str]
    scores: list[list[float]]


class _Stored(msgspec.Struct):
    model: str
    history: list[Progress]
    local: Local | None
    scores: JointScores | None


@dataclass(frozen=True)
class Result:
    model: Model
    history: list[Progress]
    local: Local | None
    scores: JointScores | None = None

    def to_json(self) -> str:
        stored = _Stored(self.model.to_bytes().decode(), self.history, self.local, self.scores)
        return msgspec.json.encode(stored).decode()

    @classmethod
    def from_json(cls, text: str) -> "Result":
        stored = msgspec.json.decode(text, type=_Stored)
        model = parse_model(stored.model.encode(), "The journal's model")
        return cls(model, stored.history, stored.local, stored.scores)
