"""What can go wrong, by whose side it is on. Each kind has its own exit code."""

from typing import Literal

# `forked`: a party has gone back in time or runs twice. `masks`: they did not cancel in a sum.
# `model`: the parties ended with different models.
Cause = Literal["forked", "masks", "model"]


class UnpooledError(Exception):
    """Base of every error that unpooled raises on purpose.

    The message may quote a cell, so it stays at the party that raised it.
    """

    exit_code = 1


class InputError(UnpooledError, ValueError):
    """A file, a table or an option is wrong."""

    exit_code = 2


class BeyondEngine(InputError):
    """Secure computation cannot serve this table, though another privacy level might."""


class PeerError(UnpooledError):
    """Another party, or the transport to it, failed."""

    exit_code = 3


class Diverged(PeerError):
    """The parties no longer share one history, so the run cannot be saved. All may be told why."""

    def __init__(self, cause: Cause, party: str) -> None:
        """`party` is the one that forked, or else the one that noticed."""
        what = {
            "forked": f"Party {party} has lost its state folder, gone back to an earlier copy of "
            "it, or been started twice",
            "masks": f"Party {party} found that the masks in a sum did not cancel",
            "model": f"Party {party} found that the parties' models differ",
        }[cause]
        first = (
            "Stop any second process" if cause == "forked" else "Check that all have one version"
        )
        super().__init__(
            f"{what}, so this run has ended with no model. {first}; then all run the same command "
            "for a new run. If the others had finished, ask one of them for the model file."
        )
        self.cause, self.party = cause, party


class PrivacyError(UnpooledError):
    """Going on would break the promise of the privacy level."""

    exit_code = 4


class UnpooledWarning(UserWarning):
    """The work was done, but there is something that the user should know."""


class Waiting(UnpooledError):
    """A run that was told not to wait has done what it can. Call again when more has arrived."""

    exit_code = 75

    def __init__(self, awaited: list[str], outgoing: dict[str, list[str]]) -> None:
        super().__init__(f"Waiting for {', '.join(awaited)}.")
        self.awaited = awaited  # names of parties
        self.outgoing = outgoing  # for each recipient, the files that must reach it
