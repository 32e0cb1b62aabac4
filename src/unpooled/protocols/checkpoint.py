"""Passing over a stretch of a protocol that was finished before a restart.

A restart runs a protocol from its top. That is cheap unless the stretch must go through all rows
to learn what it sent, as the growing of a tree must.
"""

from collections.abc import Coroutine
from typing import Any, TypeVar

from unpooled.protocols.party import Party
from unpooled.protocols.scope import Scope

T = TypeVar("T")


async def checkpointed(
    party: Party[Any], kind: type[T], stretch: Coroutine[Any, Any, T]
) -> tuple[T, bool]:
    """Return the stretch's result, and whether it came from the journal instead of a run."""
    # In the round that is ending, so that the rounds of the stretch follow on from it.
    scope, stored = party.latest, tuple[kind, int, int]  # type: ignore[valid-type]
    if (recalled := party.link.recall(scope.slot("checkpoint"), stored)) is not None:
        stretch.close()
        result, last_round, party.calls.count = recalled
        party.latest = Scope(party, last_round)
        return result, True
    result = await stretch
    scope.record("checkpoint", stored, lambda: (result, party.latest.round, party.calls.count))
    return result, False
