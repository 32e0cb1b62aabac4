"""A piece of work for an engine: a program that all agree on, and each party's shares."""

from collections.abc import Sequence
from functools import partial
from typing import Any, ClassVar, Literal, TypeAlias

import msgspec

from unpooled.mpc.engine import Engine
from unpooled.mpc.exit import Findings, OutOfRange, release
from unpooled.mpc.opened import Permit
from unpooled.mpc.secret import Secret
from unpooled.mpc.selection import Selection
from unpooled.mpc.shares import Layout, Shares
from unpooled.wire.codec import MalformedError, decode, encode

EngineName: TypeAlias = Literal["builtin", "spu"]
Inputs: TypeAlias = Sequence[dict[str, Secret]]  # of each party, in the plan's order

OUT_OF_RANGE = b"\xc1"  # no result is encoded as this byte, which MessagePack never uses

_PROGRAMS: dict[str, type["Program"]] = {}


class Program(msgspec.Struct, frozen=True, kw_only=True):
    """Code that every computing role runs on secrets. A subclass writes `compute`.

    Its fields are settings. A helper is sent them, and looks the code up in its own package.
    """

    goes_first: ClassVar[bool] = False  # whether a study's later analyses rest on its result

    def __init_subclass__(cls, **options: Any) -> None:
        _PROGRAMS[cls.__name__] = cls

    def run(self, engine: Engine, inputs: Inputs) -> object:
        """Compute and open the figures. Every role does so, and the leader gets the result."""
        return release(engine, self.compute(engine, inputs))

    def compute(self, engine: Engine, inputs: Inputs) -> Findings:
        """Work out the figures, and leave them secret."""
        raise NotImplementedError

    def modules(self) -> list[str]:
        """List the modules that a fresh process must import in order to run it."""
        return [type(self).__module__]

    def forecast(self, layouts: Sequence[Layout], engine: EngineName, roles: int) -> str:
        """Say the expected time and traffic in words, if they are worth a mention."""
        return ""

    def pair_traffic(self, layouts: Sequence[Layout]) -> float:
        """Return the bytes that each of two parties alone would send, if those are many."""
        return 0.0


def program_from(name: str, settings: bytes) -> Program:
    """Look a program's class up by its name, and give it these encoded settings."""
    if name not in _PROGRAMS:
        raise MalformedError
    return decode(settings, _PROGRAMS[name])


class Job(msgspec.Struct, frozen=True, kw_only=True):
    name: str  # of the program's class
    settings: bytes
    round: int
    engine: EngineName
    roles: tuple[str, ...]  # the leader, the second holder, and any third
    openings: tuple[str, ...]  # the names of all that the study has declared
    shares: list[Shares]  # this role's, of each party
    selections: list[Selection] = []  # likewise, where a helper has matched split columns
    beside: list["Job"] = []  # those of other analyses, which share this one's messages

    @property
    def parts(self) -> list["Job"]:
        return [*self.beside, self]

    @property
    def without_shares(self) -> "Job":
        """This job as a helper gets it, with only the shapes of the inputs."""
        shapes = [Shares(shares.layout) for shares in self.shares]
        selections = [selection.without_shares for selection in self.selections]
        beside = [job.without_shares for job in self.beside]
        return msgspec.structs.replace(self, shares=shapes, selections=selections, beside=beside)

    @property
    def program(self) -> Program:
        return program_from(self.name, self.settings)

    def run_on(self, engine: Engine) -> bytes:
        """Run the program on this role's shares, and return its answer.

        With jobs beside it, that is an encoded list of the answers of all `parts`.
        """
        if not self.beside:
            return self._run_alone(engine)
        parts = [partial(job._run_alone, engine) for job in self.parts]
        return encode(engine.side_by_side(parts, len(parts)))

    def _run_alone(self, engine: Engine) -> bytes:
        inputs = [shares.secrets(engine) for shares in self.shares]
        for own, selection in zip(inputs, self.selections, strict=False):
            own |= selection.secrets(engine)
        return self.answer(engine, inputs)

    def answer(self, engine: Engine, inputs: Inputs) -> bytes:
        """Return the program's encoded result, or `OUT_OF_RANGE` if the exit has refused it."""
        engine.opened.permit = Permit(self.round, self.openings)
        try:
            answer = encode(self.program.run(engine, inputs))
        except OutOfRange:
            answer = OUT_OF_RANGE
        engine.flush()  # a program may end without opening anything, as when it refuses
        return answer
