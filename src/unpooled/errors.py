"""What can go wrong, by whose side it is on. Each kind has its own exit code."""


class UnpooledError(Exception):
    """Base of every error that unpooled raises on purpose.

    The message may quote a cell, so it stays at the party that raised it.
    """

    exit_code = 1


class InputError(UnpooledError, ValueError):
    """A file, a table or an option is wrong."""

    exit_code = 2


class PeerError(UnpooledError):
    """Another party, or the transport to it, failed."""

    exit_code = 3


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
