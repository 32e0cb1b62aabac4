"""An option is one field of a study: its type, its default and an `About`, written once.

The command's flags, the plan's keys and the checks of their values all follow from that.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal, get_args

import msgspec

from unpooled.errors import InputError

Form = Literal[
    "text", "integer", "number", "numbers", "switch", "toggle", "names", "bounds", "levels", "pairs"
]
Rule = tuple[Callable[[Any], bool], str]  # a test, and what passes it in words

# Beyond these sizes, the squares and products that training takes would overflow.
ABOVE_ZERO: Rule = (lambda value: 0 < value <= 1e30, "a finite number above 0, at most 1e30")
FROM_ZERO: Rule = (lambda value: 0 <= value <= 1e30, "a finite number, 0 or more, at most 1e30")

_WANTED = {
    "integer": "a whole number",
    "number": "a number",
    "numbers": "a number",
    "switch": "true or false",
    "toggle": "true or false",
}


@dataclass(frozen=True)
class About:
    form: Form | tuple[str, ...]  # how it is typed, or its choices
    help: str
    selective: bool = False  # only for the models that list it in their `takes`
    only: Rule = (lambda study: True, "")  # the studies that it fits
    valid: Rule = (lambda value: True, "")  # the values that it takes
    metavar: str | None = None


@dataclass(frozen=True)
class Option:
    name: str
    kind: Any
    default: Any
    about: About

    @property
    def flag(self) -> str:
        return ("--no-" if self.default is True else "--") + self.name.replace("_", "-")

    def checked(self, value: Any, any_size: bool = False) -> Any:
        """The value in the option's type."""
        try:
            value = msgspec.convert(value, self.kind)
        except msgspec.ValidationError:
            form = self.about.form
            wanted = _WANTED.get(str(form), "of the form that --help shows")
            wanted = f"one of {', '.join(form)}" if isinstance(form, tuple) else wanted
            raise InputError(f"{self.flag} must be {wanted}, not {value!r}.") from None
        if not (any_size or self.about.valid[0](value)):
            raise InputError(f"{self.flag} must be {self.about.valid[1]}, not {value}.")
        return value

    def each_checked(self, values: Any, any_size: bool = False) -> tuple[Any, ...]:
        """Check one value or a list of them, and return the different ones."""
        several = (values or [None]) if isinstance(values, list | tuple) else [values]
        return tuple(dict.fromkeys(self.checked(value, any_size) for value in several))


@cache
def options_of(study: type[msgspec.Struct]) -> dict[str, Option]:
    """The fields that have an `About`, by name."""
    options = {}
    for field in msgspec.structs.fields(study):
        if (parts := get_args(field.type)) and isinstance(parts[-1], About):
            default = None if field.default is msgspec.NODEFAULT else field.default
            options[field.name] = Option(field.name, parts[0], default, parts[-1])
    return options
