"""Building an op from the arguments of `opwire run NAME ...`."""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from opwire_ops.core.errors import InvalidArgument, show, unknown_field, within
from opwire_ops.core.memory import Budget, Lease, default_limit
from opwire_ops.core.spec import Spec
from opwire_ops.graph import registry
from opwire_ops.graph.builder import name_inputs
from opwire_ops.graph.fields import Argument, Input
from opwire_ops.graph.op import Op
from opwire_ops.wire.json_values import JsonValue
from opwire_ops.wire.tensors import read_tensor
from opwire_ops.wire.values import Allowance


def read_op(name: str, words: Sequence[str]) -> Op:
    """Build the op. Bare words are its inputs in order, `--field VALUE` sets a field, and `--field` sets it true."""
    op = registry.find(name)
    with within(op.op_name):
        inputs, flags = _split_inputs_from_flags(op, list(words))
        fields = {field: _read_flag(op, field, word) for field, word in flags.items()}
        tensors = list(map(_read_tensor, inputs))
        flagged = [name for name in fields if isinstance(op._fields[name].role, Input)]
        fields |= name_inputs(op, tensors, without=flagged)
    return op(**fields)


def _split_inputs_from_flags(op: type[Op], words: list[str]) -> tuple[list[str], dict[str, str]]:
    inputs, flags = [], {}
    while words:
        word = words.pop(0)
        if not word.startswith("--"):
            inputs.append(word)
            continue
        flag, has_value, value = word[2:].partition("=")
        if (name := flag.replace("-", "_")) not in op._fields:
            raise unknown_field(name, op._fields)
        if name in flags:
            raise InvalidArgument(f"--{flag} is given twice")
        if isinstance(role := op._fields[name].role, Input) and role.many:
            raise InvalidArgument(f"give {name} one after another, without --{flag}")
        if not has_value:
            is_switch = isinstance(role, Argument) and role.switch
            if is_switch and (not words or words[0].lower() not in ("true", "false", "0", "1")):
                value = "true"
            elif words:
                value = words.pop(0)
            else:
                raise InvalidArgument(f"{word} needs a value")
        flags[name] = value
    return inputs, flags


def _read_flag(op: type[Op], name: str, word: str) -> Any:
    field = op._fields[name]
    if isinstance(field.role, Input) and not (field.inline and word.lstrip("-").isdecimal()):
        return _read_tensor(word)
    try:
        return json.loads(word.lower())
    except (ValueError, RecursionError):
        return word  # a bare word, such as a dtype


def _read_tensor(word: str) -> Any:
    if word.lower().endswith(".npy") or os.path.exists(word):  # noqa: PTH110, Path raises for a long literal
        try:
            with Path(word).open("rb") as file:
                return np.lib.format.read_array(file, allow_pickle=False)
        except (OSError, ValueError, MemoryError) as error:
            raise InvalidArgument(f"cannot read {show(word)} as an .npy file: {error}") from None
    limit = default_limit()
    with within(f"{show(word)} is neither an .npy file nor JSON"):
        value = JsonValue.root(memoryview(os.fsencode(word)), Allowance(limit, Lease(Budget(limit))))
    with within(show(word)):
        tensor = read_tensor(value)
        if isinstance(tensor, Spec):
            raise InvalidArgument("the field 'data' is missing")
    return tensor
