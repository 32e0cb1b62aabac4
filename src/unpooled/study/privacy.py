"""The privacy levels. Code asks a level what it does, and never for its name."""

from collections.abc import Sequence
from enum import StrEnum

ENGINES = {"builtin": "unpooled's built-in engine", "spu": "SecretFlow's SPU"}


class Privacy(StrEnum):
    MPC = "mpc"
    GUARDED = "guarded"
    BASIC = "basic"
    DP = "dp"

    @property
    def has_guard(self) -> bool:
        return self is Privacy.GUARDED

    @property
    def adds_noise(self) -> bool:
        """Then each row is read and sampled by itself, so that it can change no other."""
        return self is Privacy.DP

    @property
    def uses_engine(self) -> bool:
        """Whether training runs on secret shares."""
        return self is Privacy.MPC

    @property
    def shows_training(self) -> bool:
        """Whether each round's exact sums are seen."""
        return not (self.adds_noise or self.uses_engine)

    @property
    def promise(self) -> str:
        return _PROMISES[self]

    @property
    def price(self) -> str:
        """What a party gives away by choosing this level instead of secure computation."""
        return _PRICES[self]

    @property
    def protection(self) -> str:
        """What was done, for a methods paragraph."""
        return _PROTECTIONS[self]


_PROMISES = {
    Privacy.BASIC: "The table is never sent, but rows can often be worked out from what is.",
    Privacy.GUARDED: "This is disclosure control, and no more: another party can work out exact "
    "rows, however many parties there are.",
    Privacy.DP: "All but the column names is differentially private, for every row.",
    Privacy.MPC: "No row and no step of training is shown, if the parties follow the protocol and "
    "no two that compute collude. Names, row counts and the result are.",
}
_PRICES = {
    Privacy.GUARDED: "the other parties see each round's sums or weights. A guard withholds the "
    "most exposed rows, but another party can still work out exact rows.",
    Privacy.BASIC: "the other parties see each round's sums or weights, with no guard, and can "
    "often work out exact rows.",
    Privacy.DP: "with a budget such as --dp-epsilon 1, the other parties see the column names and "
    "noisy sums. The noise protects every row, and moves the model from the pooled one.",
}
_PROTECTIONS = {
    Privacy.BASIC: "No further protection was applied, and rows can often be inferred from such "
    "messages.",
    Privacy.GUARDED: "Each party's guard withheld any row, and refused any release, whose leverage "
    "would have singled out a row. That is disclosure control and not a formal guarantee: another "
    "party can work out exact rows, however many parties there are.",
    Privacy.DP: "Each party added Gaussian noise to its releases; column names were public.",
    Privacy.MPC: "No row, and no sum on the way to the result, was opened. This assumes that "
    "those who computed were honest but curious, and that no two of them colluded.",
}


def offer_of(levels: Sequence[Privacy]) -> str:
    """Name these levels with what each gives away, to follow a refusal of secure computation."""
    if not levels:
        return ""
    lines = [f"  --privacy {level}: {level.price}" for level in levels]
    lead = "Another level serves this study, if every party accepts what it gives away:"
    return "\n".join(["", lead, *lines])
