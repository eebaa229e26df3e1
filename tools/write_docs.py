"""Write the parts of the docs that come from the code. The text around the two markers is kept."""

import inspect
import re
import sys
import textwrap
from pathlib import Path

from pydantic import ByteSize

from opwire import Op
from opwire_app.settings import Settings
from opwire_ops.graph import registry
from opwire_ops.graph.describe import example_fields, field_summary
from opwire_ops.importers import named
from opwire_ops.importers.onnx import nodes as onnx
from opwire_ops.importers.tensorflow import nodes as tensorflow

DOCS = Path(__file__).parents[1] / "docs"
START, END = "<!-- `make docs` writes what follows. -->", "<!-- The end of what it writes. -->"
BY_MACHINE = {
    "plugins": "none",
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
        f"## {op.op_name}",
        inspect.getdoc(op),
        "\n".join(f"- `{field.name}`: {field_summary(field)}" for field in op._fields.values()),
        f"`{op.__name__}({example_fields(example.fields)})` gives {results}.",
        op._forms is not Op._forms and "Descriptors:\n\n" + "\n".join(f"- `{form}`" for form in schema["forms"]),
        op._unlike_nd4j and f"**Unlike ND4J.** {op._unlike_nd4j}",
        ". ".join(facts),
    ]
    return "\n\n".join(filter(None, paragraphs))


def families() -> dict[str, list[type[Op]]]:
    found: dict[str, list[type[Op]]] = {}
    for op in sorted(registry.all_ops(), key=lambda op: (op.schema["family"], op.op_name.lower())):
        found.setdefault(op.schema["family"], []).append(op)
    return found


def op_index() -> str:
    rows = ["| family | ops |", "| --- | --- |"]
    for family, ops in families().items():
        links = ", ".join(f"[{op.op_name}](ops/{family}.md#{op.op_name.lower()})" for op in ops)
        rows.append(f"| [{family}](ops/{family}.md) | {links} |")
    return "## Index\n\n" + "\n".join(rows)


def family_page(family: str, ops: list[type[Op]]) -> str:
    summary = inspect.getdoc(sys.modules[f"opwire_ops.catalog.{family}"]).partition("\n\n")[0]
    lead = f"{summary} The [rules for every op](../ops.md#rules-for-every-op) apply."
    return "\n\n".join([f"# The {family} family", START, lead, *map(entry, ops), END]) + "\n"


def supported_nodes() -> str:
    tables = {
        f"**ONNX**, opsets 1 to {onnx.NEWEST_OPSET}": {*named.lowerings("onnx", onnx.LOWERINGS), *onnx.BY_BODY},
        "**TensorFlow**": tensorflow.lowerings(),
    }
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
    for name, part in {"ops.md": op_index, "importing.md": supported_nodes, "operating.md": settings_table}.items():
        before, _, rest = (DOCS / name).read_text().partition(START)
        written[DOCS / name] = f"{before}{START}\n\n{part()}\n\n{END}{rest.partition(END)[2]}"
    return written | {DOCS / "ops" / f"{name}.md": family_page(name, ops) for name, ops in families().items()}


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text)
