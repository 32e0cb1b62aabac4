"""How a party's ids are written, in a form that quotes none, so that parties can compare it.

Ids are matched as text. If one party pads its numbers and another does not, only the long ones
match, and the model would quietly be of those people alone.
"""

import itertools
import re
from collections.abc import Mapping, Sequence

import msgspec

from unpooled.errors import InputError

_NUMBERED = re.compile(r"[^\d]*(\d+)")
_MOST = 0.9  # of the ids, for a form to be that of the table
_SAMPLE = 100_000


class IdForm(msgspec.Struct, frozen=True):
    padded_to: int = 0  # digits, if numbers are filled up with zeros
    shortest: int = 0  # the digits of the short numbers, if none is filled up
    is_decimal: bool = False  # as in 7.0
    case: str = ""  # "capital" or "small", if all letters are

    @classmethod
    def of(cls, ids: Sequence[str], min_count: int) -> "IdForm":
        """Describe the ids by what at least `min_count` of them have in common."""
        ids = ids[:: len(ids) // _SAMPLE + 1]
        most = max(_MOST * len(ids), min_count)
        numbers = [found[1] for found in map(_NUMBERED.fullmatch, ids) if found]
        lengths = sorted(map(len, numbers)) if len(numbers) >= most else []
        padded = [len(number) for number in numbers if number[0] == "0" and len(number) > 1]
        is_padded = lengths and len(padded) >= min_count and max(padded) == lengths[0]
        letters = "".join(ids) if sum(id_.upper() != id_.lower() for id_ in ids) >= most else ""
        return cls(
            padded_to=lengths[0] if is_padded else 0,
            shortest=lengths[min_count - 1] if lengths and not padded else 0,
            is_decimal=sum(id_.endswith(".0") for id_ in ids) >= most,
            case="capital" if letters.isupper() else "small" if letters.islower() else "",
        )


def refuse_different_forms(forms: Mapping[str, IdForm]) -> None:
    for (first, one), (second, other) in itertools.permutations(forms.items(), 2):
        if one.padded_to > other.shortest > 0:
            how = (
                f"{first} fills them up with zeros to {one.padded_to} digits, and {second} does not"
            )
            cure = "0042 is not 42. Have both write them alike, in a spreadsheet as text"
        elif one.is_decimal and not other.is_decimal:
            how, cure = (
                f'those of {first} end in ".0"',
                f"7.0 is not 7. Have {first} save them as whole numbers",
            )
        elif (one.case, other.case) == ("capital", "small"):
            how = f"{first} has capital letters, and {second} small ones"
            cure = "AB1 is not ab1. Have both use the same"
        else:
            continue
        raise InputError(
            f"The ids are written differently: {how}. They are matched as text, so {cure}. No id "
            "has left any party."
        )
