"""`opwire get`: copy a stored tensor to a file."""

import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from opwire_app.cli.connection import Url, connect
from opwire_app.cli.files import FORMATS, output_format, write_files
from opwire_app.cli.files.arrays import read_npy
from opwire_app.cli.files.options import ReadOptions
from opwire_app.cli.progress import progress_bar
from opwire_ops.core.atomic_write import cannot_write, open_output
from opwire_ops.core.errors import DtypeMismatch, InvalidArgument, show


def get(
    name: Annotated[str, typer.Argument(metavar="NAME", help="The stored tensor's name.")],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FILE", help=f"One of {', '.join(FORMATS)}, or -.")],
    url: Url = None,
) -> None:
    """Copy a stored tensor to a file, in the format that its suffix names."""
    is_npy = output_format(output) is FORMATS[".npy"]
    if os.path.exists(output) and not output.is_file():  # noqa: PTH110, Path raises for a name that is too long
        raise InvalidArgument(f"cannot write {show(str(output))}: it is not a regular file")

    def save(chunks: Iterator[bytes], size: int | None) -> None:
        with progress_bar(name, size) as track:
            if is_npy:
                with open_output(output) as file:
                    file.writelines(track(chunks))
            else:
                _convert(track(chunks), output, name)

    with connect(url) as client:
        try:
            client.download(name, save)
        except DtypeMismatch:  # bfloat16 cannot be streamed as .npy, so it comes whole
            if is_npy:
                raise
            write_files([(output, client.get(name))], name)


def _convert(chunks: Iterator[bytes], output: Path, name: str) -> None:
    """Write an `.npy` download in another format. It passes through a temporary file, and is never all in memory."""
    try:
        with tempfile.TemporaryFile(dir=None if str(output) == "-" else output.parent) as file:
            file.writelines(chunks)
            file.seek(0)
            write_files([(output, read_npy(file, ReadOptions()))], name)
    except OSError as error:
        raise cannot_write(output, error) from None
