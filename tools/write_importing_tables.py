"""Write the lists of supported nodes in docs/importing.md. The text around the two markers is kept."""

import textwrap
from pathlib import Path

from opwire_ops.importers.onnx import nodes as onnx
from opwire_ops.importers.tensorflow import nodes as tensorflow

PAGE = Path(__file__).parents[1] / "docs" / "importing.md"
START = "<!-- `make docs` writes these lists from the importers' tables. -->"
END = "<!-- The end of the lists. -->"


def listing(lead: str, types: list[str]) -> str:
    return textwrap.fill(f"{lead}: {', '.join(f'`{kind}`' for kind in sorted(types))}.", 120)


def page() -> str:
    before, _, rest = PAGE.read_text().partition(START)
    lists = [
        listing(f"**ONNX**, opsets 1 to {onnx.NEWEST_OPSET}", list(onnx.LOWERINGS)),
        listing("**TensorFlow**", list(tensorflow.LOWERINGS)),
    ]
    return "\n\n".join([before + START, *lists, END + rest.partition(END)[2]])


if __name__ == "__main__":
    PAGE.write_text(page())
