"""Descriptions of an op, all read off its fields: its schema, its constructor's signature and its repr."""

import json
import numbers
from collections.abc import Mapping
from inspect import Parameter, Signature
from typing import TYPE_CHECKING, Any

from opwire_ops.core.errors import show
from opwire_ops.graph.fields import ARGUMENT_KINDS, REQUIRED, ArgumentKind, Field, Input
from opwire_ops.graph.tensors import Output, Placeholder, Stored, Tensor

if TYPE_CHECKING:
    from opwire_ops.graph.op import Op

_ARGUMENTS = {
    "i_args": "integer",
    "t_args": "number",
    "b_args": "boolean",
    "d_args": "dtype",
    "s_args": "string",
}


def schema_of(op: type["Op"]) -> dict[str, Any]:
    """What `GET /ops/<name>` says. A field that is an iArg or an input is listed as both."""
    fields = list(op._fields.values())
    inputs = [(field, field.role) for field in fields if isinstance(field.role, Input)]

    def count(kind: ArgumentKind) -> int:
        taken = [field for field in fields if field.travels_in(kind)]
        return -1 if any(field.role.many for field in taken) else len(taken)

    return {
        "name": op.op_name,
        "family": op.__module__.removeprefix("opwire_ops.catalog.").partition(".")[0],
        "synonyms": list(op._synonyms),
        "hash": str(op.op_hash),
        "num_inputs": -1 if any(role.many for _, role in inputs) else sum(not role.inline for _, role in inputs),
        "num_outputs": op._num_outputs,
        "num_i_args": count("i_args"),
        "num_t_args": count("t_args"),
        "allows_inplace": op._allows_inplace,
        "inputs": [_entry(field, role.kind) | {"dtypes": list(role.dtypes)} for field, role in inputs],
        "arguments": [_entry(field, kind) for kind in ARGUMENT_KINDS for field in fields if field.travels_in(kind)],
        "onnx_names": op.onnx_names,
        "tensorflow_names": op.tensorflow_names,
        "backends": ["numpy", "numba"] if op._has_kernel() else ["numpy"],
        "differentiable": op._has_gradient(),
        "forms": list(map(str, op._complete_forms())),
        "unlike_nd4j": op._unlike_nd4j,
    }


def _entry(field: Field, kind: str) -> dict[str, Any]:
    entry = {"name": field.name, "kind": kind, "variadic": field.role.many}
    if field.default is not REQUIRED:
        entry["default"] = list(field.default) if isinstance(field.default, tuple) else field.default
    return entry


def field_summary(field: Field) -> str:
    """A field in a few words, for the op reference, the command and the API docs."""
    role = field.role
    if not isinstance(role, Input):
        words = f"{_ARGUMENTS[role.kind]}s" if role.many else _ARGUMENTS[role.kind]
        words += f" ({role.kind})"
    elif role.inline:
        words = "integer (i_args), or a scalar tensor as one more input"
    else:
        words = f"{role.dtype_words} tensor"
        words = f"one or more {words}s" if role.many else words
        words += ", of which only the dtype and shape are read" if role.spec_only else ""
    if field.default is None:
        return f"{words}; optional"
    return words if field.default is REQUIRED else f"{words}; default {json.dumps(field.default)}"


def example_fields(fields: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={value!r}" for name, value in fields.items())


def signature_of(op: type["Op"]) -> Signature:
    parameters, kind = [], Parameter.POSITIONAL_OR_KEYWORD
    for field in op._fields.values():
        if op._spreads_inputs and isinstance(field.role, Input) and field.role.many:
            parameters.append(Parameter(field.name, Parameter.VAR_POSITIONAL))
            kind = Parameter.KEYWORD_ONLY  # type: ignore[assignment]
        else:
            default = Parameter.empty if field.default is REQUIRED else field.default
            parameters.append(Parameter(field.name, kind, default=default))
    return Signature(parameters)


def render(op: "Op") -> str:
    """An op's repr. It shows only the direct inputs, so it is short however large the graph or its data."""
    tensors = [x.tensor for x in op._operands if not (x.role.inline and isinstance(x.tensor, int))]
    parts = [_mention(tensor) for tensor in tensors[:4]]
    if len(tensors) > 4:
        parts.append(f"... {len(tensors) - 4} more")
    parts += [f"{name}={value!r}" for name, value in op.properties.items() if value != op._fields[name].default]
    return f"{type(op).__name__}({', '.join(parts)})" + (f".named({show(op._name)})" if op._name else "")


def _mention(tensor: Any) -> str:
    if isinstance(tensor, Output):
        return f"{_mention(tensor.op)}[{tensor.index}]"
    if isinstance(tensor, Placeholder):
        return f"<{show(tensor.name)[1:-1]}>"
    if isinstance(tensor, Stored):
        return f"Stored({tensor.name!r})"
    if isinstance(tensor, Tensor):
        name = vars(tensor)["_name"]
        return f"<{show(name)[1:-1]}>" if name else f"{type(tensor).__name__}(...)"
    if hasattr(tensor, "dtype") and hasattr(tensor, "shape"):
        return f"{tensor.dtype}{list(tensor.shape)}"
    if isinstance(tensor, list | tuple) and tensor and not isinstance(tensor[0], numbers.Number | str):
        return "[[...]]"
    return show(tensor)[:40] if isinstance(tensor, list | tuple | int | float) else type(tensor).__name__
