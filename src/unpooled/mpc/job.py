"""A piece of work for an engine: a program that all agree on, and each party's shares."""

from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeAlias

import msgspec

from unpooled.mpc.builtin.dealer import Dealer
from unpooled.mpc.builtin.holder import Holder
from unpooled.mpc.channel import Channel, Logged
from unpooled.mpc.engine import Engine
from unpooled.mpc.exit import Findings, release
from unpooled.mpc.opened import OpenedValues
from unpooled.mpc.secret import Secret
from unpooled.mpc.shares import Layout, Shares
from unpooled.wire.codec import MalformedError, decode, encode

EngineName: TypeAlias = Literal["builtin", "spu"]
Inputs: TypeAlias = Sequence[dict[str, Secret]]  # of each party, in the plan's order

_PROGRAMS: dict[str, type["Program"]] = {}


class Program(msgspec.Struct, frozen=True, kw_only=True):
    """Its fields are settings. A helper is sent them, and looks the code up in its own package."""

    def __init_subclass__(cls, **options: Any) -> None:
        _PROGRAMS[cls.__name__] = cls

    def run(self, engine: Engine, inputs: Inputs) -> object:
        """Every computing role runs this. Only the leader's result counts."""
        return release(engine, self.compute(engine, inputs))

    def compute(self, engine: Engine, inputs: Inputs) -> Findings:
        """Work out the figures, and leave them secret."""
        raise NotImplementedError

    def forecast(self, layouts: Sequence[Layout], engine: EngineName, roles: int) -> str:
        """The expected time and traffic in words, if they are worth a mention."""
        return ""


class Job(msgspec.Struct, frozen=True, kw_only=True):
    name: str  # of the program's class
    settings: bytes
    engine: EngineName
    roles: tuple[str, ...]  # the leader, the second holder, and any third
    shares: list[Shares]  # this role's, of each party

    @property
    def program(self) -> Program:
        if self.name not in _PROGRAMS:
            raise MalformedError
        return decode(self.settings, _PROGRAMS[self.name])

    def run_on(self, engine: Engine) -> bytes:
        result = self.program.run(engine, [own.secrets(engine) for own in self.shares])
        engine.flush()  # a program may end without opening anything, as when it refuses
        return encode(result)


def run_job(channel: Channel, job: Job, progress: Callable[[int], None]) -> bytes:
    """This blocks. The channel's names are `job.roles`. Each call has fresh randomness."""
    if job.engine == "spu":
        from unpooled.mpc.spu.host import run_on_spu

        return run_on_spu(channel, job, progress)
    engine = Dealer(channel) if channel.name == job.roles[2] else Holder(channel)
    engine.progress = progress
    if isinstance(channel, Logged):
        engine.opened = OpenedValues(channel.opening)
    return job.run_on(engine)
