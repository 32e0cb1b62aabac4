"""Running a protocol of joint decisions inside one secure job, on rows that are secret themselves.

With split columns no party can add up rows, since none holds one whole. So the roles add them up,
and each plays the one party of the protocol. Only the leader is shown its results, and the other
roles go on with zeros, unless the protocol asks for something to be `shown_to_all`.
"""

from collections.abc import Mapping
from typing import Any, TypeVar

import msgspec

from unpooled.listener import Listener, Progress
from unpooled.mpc.engine import Engine
from unpooled.mpc.exit import announce
from unpooled.mpc.opened import Opening
from unpooled.mpc.secret import Secret
from unpooled.mpc.shares import Input
from unpooled.protocols.link import Unlinked, malformed
from unpooled.protocols.party import Party, S
from unpooled.wire import codec

T = TypeVar("T")


class WithinJob(Party[S]):
    """One role, as the party of a protocol."""

    def __init__(self, engine: Engine, study: S) -> None:
        name = engine.channel.name
        super().__init__(
            [name], msgspec.structs.replace(study, compute=()), Unlinked(name), Listener()
        )
        self.engine, self.leads = engine, engine.leads

    def report(self, progress: Progress) -> None:
        super().report(progress)
        self.engine.progress(progress.round)

    def secrets(self, terms: Mapping[str, Input]) -> dict[str, Secret]:
        """Return each term as a secret. Of one that is in the clear, the leader's values count."""
        return {
            name: values.rounded(bits).widened(bits)
            if isinstance(values, Secret)
            else self.engine.constant(values, bits)
            for name, (values, bits) in terms.items()
        }


def shown_to_all(party: Party[Any], opening: Opening, result: T, kind: type[T]) -> T:
    """Return the leader's result at every role. Outside a job, every party has it already."""
    if not isinstance(party, WithinJob):
        return result
    try:
        return codec.decode(announce(party.engine, opening, codec.encode(result)), kind)
    except codec.MalformedError:
        raise malformed(party.engine.holders[0]) from None
