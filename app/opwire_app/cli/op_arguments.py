"""Building an op from the arguments of `opwire run NAME ...`."""

import json
import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from opwire_app.cli.files import FORMATS, PICKLE_SUFFIXES, Data, read_file
from opwire_app.cli.files.arrays import parse_json
from opwire_app.cli.files.options import ReadOptions
from opwire_ops.core.errors import InvalidArgument, Malformed, show, unknown_field, within
from opwire_ops.core.untyped import Untyped
from opwire_ops.graph import registry
from opwire_ops.graph.builder import name_inputs
from opwire_ops.graph.fields import Argument, Input
from opwire_ops.graph.op import Op


def read_op(name: str, words: Sequence[str], options: ReadOptions) -> Op:
    """Build the op. Bare words are its inputs in order, `--field VALUE` sets a field, and `--field` sets it true."""
    op, reader = registry.find(name), _InputReader(options)
    with within(op.op_name):
        inputs, flags = _split_inputs_from_flags(op, list(words))
        fields = {field: _read_flag(op, field, word, reader) for field, word in flags.items()}
        tensors = list(map(reader.read, inputs))
        if options.columns is not None and not reader.saw_table:
            raise InvalidArgument("--columns is given, but no input is a table")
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


def _read_flag(op: type[Op], name: str, word: str, reader: "_InputReader") -> Any:
    field = op._fields[name]
    if isinstance(field.role, Input) and not (field.inline and word.lstrip("-").isdecimal()):
        return reader.read(word)
    try:
        return json.loads(word.lower())
    except (ValueError, RecursionError):
        return word  # a bare word, such as a dtype


class _InputReader:
    """Reads an op's inputs from the command's words, and remembers whether a table was among them."""

    def __init__(self, options: ReadOptions) -> None:
        self._options = options
        self.saw_table = False

    def read(self, word: str) -> Data:
        """The tensor in a file, in the part of one that FILE:PART names, or in a JSON literal."""
        path, _, part = word.rpartition(":")
        if _names_a_file(path) and not os.path.exists(word):  # noqa: PTH110
            return self._read_file(path, part)
        if _names_a_file(word):
            return self._read_file(word, None)
        try:
            with within(show(word)):
                return parse_json(os.fsencode(word))
        except Malformed as error:
            raise Malformed(f"an input is neither a file nor JSON: {error}") from None

    def _read_file(self, path: str, part: str | None) -> Data:
        format, tensors = read_file(path, self._options, part)
        self.saw_table |= format.parts == "columns"
        (tensor,) = tensors.values()
        if isinstance(tensor, Untyped) and tensor.values.dtype == np.uint64:
            return tensor.values  # an op would take these integers for int64, which cannot hold them
        # A mapped tensor is copied: it may be misaligned, and Windows cannot replace its file with the output.
        return np.require(tensor, requirements="O") if isinstance(tensor, np.ndarray) else tensor


def _names_a_file(word: str) -> bool:
    has_suffix = word.lower().endswith((*FORMATS, *PICKLE_SUFFIXES))
    return word == "-" or has_suffix or os.path.exists(word)  # noqa: PTH110, Path raises for a long literal
