"""Write the part of docs/ops.md that comes from the registry. The text above the marker is kept."""

import inspect
import sys
from itertools import groupby
from pathlib import Path

from opwire import Op
from opwire_ops import registry
from opwire_ops.describe import example_fields, field_summary

PAGE = Path(__file__).parents[1] / "docs" / "ops.md"
MARKER = "<!-- From here on, `make docs` writes this page from the op classes. -->"


def entry(op: type[Op]) -> str:
    schema, example = op.schema, op.examples[0]
    names = {"Synonyms": schema["synonyms"], "ONNX": op.onnx_names, "TensorFlow": op.tensorflow_names}
    facts = [
        f"Class `{op.__name__}`",
        "Runs on NumPy and Numba" if "numba" in schema["backends"] else "Runs on NumPy",
        "Differentiable" if schema["differentiable"] else "Not differentiable",
        *(f"{label}: {', '.join(listed)}" for label, listed in names.items() if listed),
        f"Hash {op.op_hash}.",
    ]
    results = " and ".join(f"`{result}`" for result in example.results)
    paragraphs = [
        f"### {op.op_name}",
        inspect.getdoc(op),
        "\n".join(f"- `{field.name}`: {field_summary(field)}" for field in op._fields.values()),
        f"`{op.__name__}({example_fields(example.fields)})` gives {results}.",
        op._unlike_nd4j and f"**Unlike ND4J.** {op._unlike_nd4j}",
        ". ".join(facts),
    ]
    return "\n\n".join(filter(None, paragraphs))


def page() -> str:
    by_module = groupby(sorted(registry.all_ops(), key=lambda op: op.__module__), lambda op: op.__module__)
    index, sections = ["| family | ops |", "| --- | --- |"], []
    for module, members in by_module:
        ops, family = list(members), module.rpartition(".")[2]
        index.append(f"| {family} | {', '.join(f'[{op.op_name}](#{op.op_name})' for op in ops)} |")
        sections += [f"## The {family} family", inspect.getdoc(sys.modules[module]).splitlines()[0], *map(entry, ops)]
    written = PAGE.read_text().partition(MARKER)[0]
    return "\n\n".join([written + MARKER, "## Index", "\n".join(index), *sections]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page())
