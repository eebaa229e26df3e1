"""`opwire ops`: list the ops, or describe one."""

import inspect
from typing import Annotated

import typer

from opwire_ops.graph import registry
from opwire_ops.graph.describe import example_fields, field_summary


def ops(name: Annotated[str | None, typer.Argument(metavar="NAME", help="An op's name or synonym.")] = None) -> None:
    """List the ops, or describe one."""
    if name is None:
        for op in registry.all_ops():
            print(f"{op.op_name:<27} {(inspect.getdoc(op) or '').splitlines()[0].replace('`', '')}")
        return
    op = registry.find(name)
    print(f"{op.op_name} ({op.__name__})\n\n{inspect.getdoc(op)}\n")
    for field in op._fields.values():
        print(f"  {field.name:<15} {field_summary(field)}")
    print()
    for key in ("synonyms", "hash", "onnx_names", "tensorflow_names", "backends", "differentiable"):
        if (value := op.schema[key]) != []:
            print(f"  {key:<17} {', '.join(value) if isinstance(value, list) else value}")
    for example in op.examples[:1]:
        print(f"\n  {op.__name__}({example_fields(example.fields)})")
