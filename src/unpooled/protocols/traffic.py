"""The limit on what two parties send when they compute alone on the built-in engine.

A forecast rests only on sizes that both know, so both refuse at the same point of a run.
"""

from typing import Any

from unpooled.errors import InputError
from unpooled.protocols.party import Party
from unpooled.text import volume

MOST_BYTES = 20e9  # from each party, in a whole run
SECONDS_A_BYTE = 5e-8  # of computing, for a party with a core of its own
CURES = (
    "To send less, write the plan with --helper NAME.pub, a third party that brings no table; or "
    "with --engine spu, which both must install."
)


def allow(party: Party[Any], expected: float) -> None:
    """Count some bytes towards the run of two parties alone, or refuse if they are too many."""
    if not party.computes_as_pair:
        return
    if (total := party.calls.expected_bytes + expected) > MOST_BYTES:
        raise InputError(
            f"Two parties alone would each send about {volume(total)} in this run, and the limit "
            f"is {volume(MOST_BYTES)}. {CURES}"
        )
    party.calls.expected_bytes = total
