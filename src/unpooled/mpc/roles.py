"""Playing one role in a job, on whichever engine the job names."""

from collections.abc import Callable

from unpooled.mpc.builtin.dealer import Dealer
from unpooled.mpc.builtin.holder import Holder
from unpooled.mpc.channel import Channel, Logged
from unpooled.mpc.engine import Engine
from unpooled.mpc.job import Job
from unpooled.mpc.spu.host import run_on_spu


def run_job(channel: Channel, job: Job, progress: Callable[[int], None]) -> bytes:
    """Play this channel's role to the job's end, with fresh randomness, and return the answer.

    The channel's names are `job.roles`.
    """
    if job.engine == "spu":
        return run_on_spu(channel, job, progress)
    engine = _built_in(channel)
    engine.progress = progress
    if isinstance(channel, Logged):
        engine.opened.log, engine.checkpoints = channel.opening, channel.checkpoints
    return job.run_on(engine)


def _built_in(channel: Channel) -> Engine:
    if len(channel.names) == 2:
        from unpooled.mpc.oblivious.engine import ObliviousHolder  # loading Numba takes a second

        return ObliviousHolder(channel)
    return Dealer(channel) if channel.name == channel.names[2] else Holder(channel)
