"""Write the parts of the docs that come from the code. The text around the two markers is kept."""

import inspect
import re
import sys
import textwrap
from itertools import groupby
from pathlib import Path

from pydantic import ByteSize

from opwire import Op
from opwire_app.settings import Settings
from opwire_ops.graph import registry
from opwire_ops.graph.describe import example_fields, field_summary
from opwire_ops.importers.onnx import nodes as onnx
from opwire_ops.importers.tensorflow import nodes as tensorflow

DOCS = Path(__file__).parents[1] / "docs"
START, END = "<!-- `make docs` writes what follows. -->", "<!-- The end of what it writes. -->"
BY_MACHINE = {
    "threads": "the usable CPUs, divided among the workers",
    "store": "`opwire/store` in the user's data folder",
    "max_memory_bytes": "half of the usable memory",
}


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


def op_reference() -> str:
    by_module = groupby(sorted(registry.all_ops(), key=lambda op: op.__module__), lambda op: op.__module__)
    index, sections = ["| family | ops |", "| --- | --- |"], []
    for module, members in by_module:
        ops, family = list(members), module.rpartition(".")[2]
        index.append(f"| {family} | {', '.join(f'[{op.op_name}](#{op.op_name})' for op in ops)} |")
        sections += [f"## The {family} family", inspect.getdoc(sys.modules[module]).splitlines()[0], *map(entry, ops)]
    return "\n\n".join(["## Index", "\n".join(index), *sections])


def supported_nodes() -> str:
    tables = {f"**ONNX**, opsets 1 to {onnx.NEWEST_OPSET}": onnx.LOWERINGS, "**TensorFlow**": tensorflow.LOWERINGS}
    lists = [f"{lead}: {', '.join(f'`{kind}`' for kind in sorted(types))}." for lead, types in tables.items()]
    return "\n\n".join(textwrap.fill(text, 120) for text in lists)


def settings_table() -> str:
    rows = ["| setting | default | meaning |", "| --- | --- | --- |"]
    for name, field in Settings.model_fields.items():
        default = field.default.human_readable(separator=" ") if isinstance(field.default, ByteSize) else field.default
        shown = BY_MACHINE.get(name, "none" if default is None else re.sub(r"\.0\b(?!\.)", "", str(default)))
        rows.append(f"| `{name}` | {shown.lower() if isinstance(default, bool) else shown} | {field.description} |")
    return "\n".join(rows)


def pages() -> dict[Path, str]:
    written = {}
    for name, part in {"ops.md": op_reference, "importing.md": supported_nodes, "operating.md": settings_table}.items():
        before, _, rest = (DOCS / name).read_text().partition(START)
        written[DOCS / name] = f"{before}{START}\n\n{part()}\n\n{END}{rest.partition(END)[2]}"
    return written


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text)
