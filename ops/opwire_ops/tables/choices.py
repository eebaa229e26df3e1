"""The base of initializers and optimizers: a named choice whose arguments are plain numbers."""

import math
import numbers
import sys
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, fields
from typing import Any, ClassVar, Self

from opwire_ops.core.errors import InvalidArgument, show, suggest, unknown_field, within

_LOWEST = -sys.float_info.max


@dataclass(frozen=True)
class Choice:
    """One of a few alternatives, with its arguments. It travels as an object of its `name` and its fields."""

    name: ClassVar[str]

    def __post_init__(self) -> None:
        with within(self.name):
            vars(self).update(self._checked())

    def _checked(self) -> dict[str, Any]:
        """Each field as a plain Python value. Raises `InvalidArgument` for one that is out of its range."""
        return {}

    @classmethod
    def _alternatives(cls) -> Sequence[type[Any]]:
        raise NotImplementedError

    def to_dict(self) -> dict[str, Any]:
        """The choice as a request or a file holds it."""
        return {"name": self.name, **asdict(self)}

    @classmethod
    def from_dict(cls, given: Mapping[str, Any]) -> Self:
        """Reads what `to_dict` gives. A field that is left out has its default.

        Raises:
            InvalidArgument: The name or a field is unknown, or a value is out of its range.
        """
        arguments, known = dict(given), {each.name: each for each in cls._alternatives()}
        name = one_of("name", arguments.pop("name", None), known)
        names = [field.name for field in fields(known[name])]
        for unknown in arguments.keys() - names:
            raise unknown_field(unknown, ["name", *names])
        chosen: Self = known[name](**arguments)
        return chosen


def one_of(label: str, value: Any, names: Collection[str]) -> str:
    """Checks and returns one of `names`, as a plain string even if `value` is NumPy's or an enum's."""
    for name in names:
        if isinstance(value, str) and value == name:
            return name
    raise InvalidArgument(f"{label} is {show(value)}, expected {' or '.join(names)}{suggest(str(value), names)}")


def number(label: str, value: Any, least: float = _LOWEST) -> float:
    """Checks and returns a finite number that is `least` or more."""
    with suppress(OverflowError):  # an integer that no float holds
        if isinstance(value, numbers.Real) and not isinstance(value, bool) and math.inf > float(value) >= least:
            return float(value)
    bound = f" of {least:g} or more" if least > _LOWEST else ""
    raise InvalidArgument(f"{label} is {show(value)}, expected a finite number{bound}")


def whole_number(label: str, value: Any, least: int, most: int) -> int:
    """Checks and returns an integer from `least` to `most`."""
    if not isinstance(value, numbers.Integral) or isinstance(value, bool) or not least <= int(value) <= most:
        raise InvalidArgument(f"{label} is {show(value)}, expected an integer from {least} to {most}")
    return int(value)
