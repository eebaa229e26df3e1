"""Where an op's fields lie in an ND4J descriptor. ND4J takes many ops in more than one form."""

import numbers
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from opwire_ops.core.errors import InvalidArgument, show, within
from opwire_ops.core.limits import MAX_INPUTS
from opwire_ops.core.untyped import Untyped
from opwire_ops.graph.fields import ARGUMENT_KINDS, REQUIRED, Argument, Field, Input, integer
from opwire_ops.graph.tensors import Tensor, read_data

Slot: TypeAlias = str | int  # see `Form`
Values: TypeAlias = dict[str, Any]  # by field name
Lists: TypeAlias = dict[str, list[Any]]  # by place

PLACES = (*ARGUMENT_KINDS, "inputs")  # a field that is given in two places takes its value from the later one

_DTYPE_CODES = {"bool": 1, "float16": 3, "float32": 5, "float64": 6, "int8": 7, "int16": 8, "int32": 9, "int64": 10}
_DTYPE_CODES |= {"uint8": 11, "uint16": 12, "uint32": 13, "uint64": 14, "bfloat16": 17}


class Form:
    """One layout of an op's descriptor: the slots of each list, in order. A list that is left out has its own fields.

    A slot is one of these:

    - `"axis"`: one value of that field. Any list can hold any field, and two lists can name the same one.
    - `"*axes"`: any number of values. Two such slots in a list take equal shares.
    - `"#axes"`: the number of values in the slot `"*axes"`, which follows it.
    - A number or a bool: a value that the descriptor must have there.

    Args:
        defaults: The values of fields that a descriptor of this form does not give.
        convert: A function from the fields as read to those that the op takes, or to None if the form does not apply.
            Such a form is read but never written.
        **slots: The slots of `inputs`, `i_args`, `t_args`, `b_args`, `d_args` or `s_args`.
    """

    def __init__(
        self,
        *,
        defaults: Values | None = None,
        convert: Callable[[Values], Values | None] | None = None,
        **slots: Sequence[Slot],
    ) -> None:
        self.slots, self.defaults, self.convert = slots, defaults or {}, convert

    def completed(self, fields: Mapping[str, Field]) -> "Form":
        """This form with all six lists, for an op that has these fields."""
        own = {
            place: ["*" * field.role.many + name for name, field in fields.items() if field.travels_in(place)]
            for place in PLACES
        }
        named = {_field_in(slot) for slots in self.slots.values() for slot in slots if isinstance(slot, str)}
        if unknown := (named | self.defaults.keys()) - fields.keys() or self.slots.keys() - own.keys():
            raise TypeError(f"a form names {unknown.pop()}, which the op does not have")
        return Form(defaults=self.defaults, convert=self.convert, **(own | self.slots))

    def __str__(self) -> str:
        places = [place for place in ("inputs", *ARGUMENT_KINDS) if self.slots.get(place)]
        return ", ".join(f"{place} [{', '.join(map(str, self.slots[place]))}]" for place in places)


class _Misfit(Exception):
    """A descriptor does not have the form that was tried."""


def read(forms: Sequence[Form], fields: Mapping[str, Field], lists: Lists) -> Values:
    """The fields that a descriptor gives, by the first form that it fits."""
    misfits = []
    for form in forms:
        try:
            return _read_form(form, fields, lists)
        except _Misfit as misfit:
            misfits.append(misfit)
    others = f"; nor does the descriptor fit {' or '.join(map(str, forms[1:]))}" if forms[1:] else ""
    raise InvalidArgument(f"{misfits[0]}{others}")


def _read_form(form: Form, fields: Mapping[str, Field], lists: Lists) -> Values:
    found: dict[str, tuple[str, Any]] = {}
    for place in PLACES:
        slots, values = form.slots[place], lists[place]
        if not (slots or values):
            continue
        if (dealt := deal(slots, values)) is None:
            raise _miscount(place, slots, len(values), fields)
        for name, value in dealt.items():
            if place == "inputs" and f"*{name}" in slots and not value:
                continue
            if values or (name not in found and _may_be_empty(fields[name])):
                found[name] = place, value
    for name, field in fields.items():
        given = name in found or name in form.defaults
        if not given and field.default is REQUIRED and isinstance(field.role, Input) and not field.inline:
            raise _miscount("inputs", form.slots["inputs"], len(lists["inputs"]), fields)
    named = dict(form.defaults)
    for name, (place, value) in found.items():
        with within(name):
            named[name] = _from_place(fields[name], place, value)
    if (converted := form.convert(named) if form.convert else named) is None:
        raise _Misfit(f"the descriptor does not fit {form}")
    return converted


def _may_be_empty(field: Field) -> bool:
    """Whether an empty list of a descriptor means that the field is empty, as axes can be, and not left out."""
    return isinstance(field.role, Argument) and field.default is not None


def deal(slots: Sequence[Slot], values: list[Any]) -> Values | None:
    """The values by the field of their slot, or None if they do not fit. Slots at the end may go without."""
    starred = sum(str(slot).startswith("*") for slot in slots)
    spare = len(values) - len(slots) + starred
    dealt, counts, at = {}, dict[str, int](), 0
    for slot in slots:
        if not isinstance(slot, str):
            if at >= len(values) or not isinstance(values[at], numbers.Real | np.bool_) or values[at] != slot:
                return None
            at += 1
        elif slot.startswith("*"):
            if spare < 0:
                break
            if (count := counts.get(slot[1:], spare // starred)) < 0:
                return None
            dealt[slot[1:]] = values[at : at + count]
            at += count
        elif at < len(values):
            if slot.startswith("#"):
                counts[slot[1:]] = integer(values[at])
            else:
                dealt[slot] = values[at]
            at += 1
    return dealt if at == len(values) else None


def _miscount(place: str, slots: Sequence[Slot], count: int, fields: Mapping[str, Field]) -> _Misfit:
    if place == "inputs":
        return _Misfit(wrong_input_count(count, [fields[_field_in(slot)] for slot in slots]))
    takes = f"{len(slots)} ({', '.join(map(str, slots))})" if slots else "none"
    return _Misfit(f"got {count} {place}, but it takes {takes}")


def wrong_input_count(count: int, fields: Sequence[Field]) -> str:
    """The message for `count` inputs that do not fit these fields."""
    lists = sum(isinstance(field.role, Input) and field.role.many for field in fields)
    least = sum(field.default is REQUIRED and isinstance(field.role, Input) and not field.inline for field in fields)
    most = len(fields) + lists * (MAX_INPUTS - 1)
    names = ", ".join(field.name for field in fields) or "all are named"
    shares = ", in lists of one length" if lists > 1 else ""
    return f"got {count} input(s), but it takes {f'{least} to {most}' if least < most else least} ({names}{shares})"


def _field_in(slot: Slot) -> str:
    return str(slot).lstrip("*#")


def _from_place(field: Field, place: str, value: Any) -> Any:
    """A value from one of a descriptor's lists, as the field takes it."""
    role = field.role
    if place == role.kind or (place == "inputs" and isinstance(role, Input)):
        return value
    if place == "inputs":
        value = _constant_in(value, role.many)
    if isinstance(value, list):
        return [_number_for(role, place, each) for each in value]
    return _number_for(role, place, value)


def _constant_in(tensor: Any, many: bool) -> Any:
    """The numbers in an input that stands for an argument."""
    if isinstance(tensor, Tensor):
        raise InvalidArgument(f"expected a constant, got {show(tensor)}, whose values are not known until it runs")
    data = read_data(tensor)
    array = data.values if isinstance(data, Untyped) else data
    if array.size > MAX_INPUTS if many else array.size != 1:
        raise InvalidArgument(f"expected {f'at most {MAX_INPUTS} values' if many else 'one value'}, got {array.size}")
    return array.ravel().tolist() if many else array.item()


def _number_for(role: Input | Argument, place: str, value: Any) -> Any:
    if role.kind == "d_args":
        names = {code: name for name, code in _DTYPE_CODES.items()}
        if (code := integer(value)) not in names:
            raise InvalidArgument(f"{code} is not ND4J's code for a dtype; the codes are {_DTYPE_CODES}")
        return names[code]
    if place == "i_args" or (isinstance(role, Argument) and role.switch and isinstance(value, float)):
        return integer(value)
    return value


def write(forms: Sequence[Form], fields: Mapping[str, Field], values: Values) -> Lists:
    """The descriptor of an op with these values, in the first form that holds them. `inputs` lists field names."""
    for form in forms:
        if not form.convert and (lists := _write_form(form, fields, values)) is not None:
            return lists
    given = ", ".join(name for name, value in values.items() if value is not None)
    raise InvalidArgument(f"no descriptor holds just {given}; its forms are {' or '.join(map(str, forms))}")


def _write_form(form: Form, fields: Mapping[str, Field], values: Values) -> Lists | None:
    homes = {name: _home(form, field, values[name]) for name, field in fields.items()}
    for name, home in homes.items():
        implied = form.defaults.get(name, fields[name].default)
        if home is None and values[name] is not implied and not _is_equal_argument(fields[name], values[name], implied):
            return None
    lists: Lists = {}
    for place, slots in form.slots.items():
        filled = [not isinstance(slot, str) or homes[_field_in(slot)] == place for slot in slots]
        if any(filled[sum(filled) :]):  # a gap would move the later values into other slots
            return None
        lists[place] = [each for slot in slots[: sum(filled)] for each in _to_place(slot, place, fields, values)]
    return lists


def _is_equal_argument(field: Field, value: Any, implied: Any) -> bool:
    return isinstance(field.role, Argument) and bool(value == implied)


def _home(form: Form, field: Field, value: Any) -> str | None:
    """The list in which the value is sent: that of its own kind, if the form has a slot for it there."""
    if value is None:
        return None
    places: Sequence[str]
    if isinstance(field.role, Argument):
        places = (field.role.kind, *ARGUMENT_KINDS)
    else:
        places = ("i_args", "inputs") if field.inline and isinstance(value, int) else ("inputs",)
    for place in places:
        if field.name in form.slots[place] or f"*{field.name}" in form.slots[place]:
            return place
    return None


def _to_place(slot: Slot, place: str, fields: Mapping[str, Field], values: Values) -> list[Any]:
    if not isinstance(slot, str):
        return [slot]
    name = _field_in(slot)
    if place == "inputs":
        return [name]
    if slot.startswith("#"):
        return [len(values[name])]
    listed = list(values[name]) if slot.startswith("*") else [values[name]]
    if (kind := fields[name].role.kind) == place:
        return listed
    number = {"i_args": int, "t_args": float, "b_args": bool}[place]
    return [number(_DTYPE_CODES[each] if kind == "d_args" else each) for each in listed]
