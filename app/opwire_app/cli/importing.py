"""`opwire import`: save an ONNX or TensorFlow model as a graph on a server."""

import os
import sys
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from opwire_app.cli.connection import Url, connect
from opwire_app.cli.listings import graph_row, print_table
from opwire_ops.core.errors import InvalidArgument, show, suggest
from opwire_ops.core.names import check_stored_name

if TYPE_CHECKING:
    from opwire_ops.graph.op import Op


def import_model(
    name: Annotated[str, typer.Argument(metavar="NAME", help="The saved graph's name.")],
    model: Annotated[
        Path,
        typer.Argument(
            metavar="MODEL",
            help="An ONNX model, the folder of a TensorFlow SavedModel, or a frozen GraphDef (.pb or .pbtxt).",
        ),
    ],
    output: Annotated[
        list[str] | None,
        typer.Option(
            "--output",
            metavar="NAME",
            help="An output to keep; it may be repeated. Default: all of an ONNX model's or of a signature's, "
            "or a GraphDef's nodes that nothing consumes.",
        ),
    ] = None,
    url: Url = None,
    signature: Annotated[
        str | None,
        typer.Option(
            "--signature",
            metavar="NAME",
            help="The signature of a SavedModel. Default: its only one, or else serving_default.",
        ),
    ] = None,
) -> None:
    """Save a model as a graph on a server.

    Its large weights become stored tensors. The graph and weights of an earlier import of NAME are replaced at once.
    """
    from opwire_app.cli.publishing import publish

    check_stored_name(name)
    with warnings.catch_warnings(record=True) as caught:  # Python's own form would quote our source
        outputs = _read(model, output, signature)
    for warning in caught:
        print(f"opwire: warning: {warning.message}", file=sys.stderr)
    with connect(url) as client:
        print_table([graph_row(publish(client, name, outputs))])


def _read(model: Path, wanted: list[str] | None, signature: str | None) -> dict[str, "Op"]:
    from opwire_ops.graph.model import Model
    from opwire_ops.importers.onnx import from_onnx
    from opwire_ops.importers.tensorflow import KERAS_SUFFIXES, from_tensorflow, saved_model_file

    if model.suffix in (".pb", ".pbtxt", *KERAS_SUFFIXES) or saved_model_file(model):
        os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")  # silences TensorFlow's notes on CPUs and GPUs
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")  # and on oneDNN, which reading a model does not use
        return from_tensorflow(model, wanted or None, signature=signature)
    if signature is not None:
        raise InvalidArgument(f"--signature is for a SavedModel, and {show(str(model))} has no saved_model.pb")
    outputs = from_onnx(model)
    for name in wanted or ():
        if name not in outputs:
            raise InvalidArgument(f"the model has no output {show(name)}{suggest(name, outputs)}")
    return Model({name: outputs[name] for name in wanted or outputs}, outputs.inputs.values())
