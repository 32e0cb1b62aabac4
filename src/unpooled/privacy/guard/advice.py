"""What to tell a user whom the guard stands in the way of."""

from collections.abc import Sequence

from unpooled.errors import PrivacyError
from unpooled.text import counted, listed

_UNGUARDED = "--privacy basic, if every party accepts that rows can be worked out"
_FEWER = "fewer columns (--features, --drop) or fewer levels (a higher --min-count)"
_FOR_RARE_LEVELS = (
    "merging such a level with a common one in every party's file",
    "taking those rows out of this party's file",
    "leaving the column out with --drop",
)


def what_would_work(mpc: str, *others: str, dp: str = "") -> str:
    """List the ways past the guard, the best first. `mpc` and `dp` may be empty."""
    return f"What would work: {mpc}{''.join(f'{way}; ' for way in others)}{dp}or {_UNGUARDED}."


def guard_error(cause: str, mpc: str, dp: str, *others: str) -> PrivacyError:
    return PrivacyError(f"{cause} {what_would_work(mpc, *others, _FEWER, dp=dp)}")


def guard_at(parties: Sequence[str]) -> str:
    """Name the guards that refused, to begin a sentence."""
    return f"The guard at {listed(parties, quote=False)}"


def rare_level_warning(party: str, columns: Sequence[str], fewest: int, lost: str, mpc: str) -> str:
    """Tell a party before training that its guard will let no Hessian out."""
    return (
        f"{guard_at([party])} will refuse the Hessian, so there will be no {lost}: fewer than "
        f"{counted(fewest, 'row')} there hold the level, or differ from the usual value, in "
        f"{listed(columns)}, and the Hessian would give those rows away. "
        + what_would_work(mpc, *_FOR_RARE_LEVELS)
    )


def refused_hessian(parties: Sequence[str], mpc: str) -> str:
    return (
        f"{guard_at(parties)} refused the Hessian, from which rows could be worked out: a few "
        "rows there hold a rare level or value, or stand apart from all others. A party with such "
        "a level is told which. "
        + what_would_work(mpc, "merging that level with another", "fewer columns")
    )
