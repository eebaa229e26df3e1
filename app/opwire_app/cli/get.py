"""`opwire get`: copy a stored tensor to a file."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from opwire_app.cli.atomic_write import written_atomically
from opwire_app.cli.connection import TensorName, Url, connect
from opwire_app.cli.progress import progress_bar
from opwire_ops.core.errors import InvalidArgument, show


def get(
    name: TensorName,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FILE", help="The .npy file to write.")],
    url: Url = None,
) -> None:
    """Copy a stored tensor to an .npy file."""

    def save(chunks: Iterator[bytes], size: int | None) -> None:
        with written_atomically(output) as partial, partial.open("xb") as file, progress_bar(name, size) as track:
            file.writelines(track(chunks))

    if output.suffix.lower() == ".safetensors":
        raise InvalidArgument("get writes an .npy file; for safetensors files, use opwire backup")
    if os.path.exists(output) and not output.is_file():  # noqa: PTH110, Path raises for a name that is too long
        raise InvalidArgument(f"cannot write {show(str(output))}: it is not a regular file")
    with connect(url) as client:
        client.download(name, save)
