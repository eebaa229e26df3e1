"""The file formats of `run`, `put` and `get`. `FORMATS` is the one place that maps a suffix to a reader and writer."""

import re
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import BinaryIO, Literal, NamedTuple, TypeAlias

from opwire_app.cli.files import arrays, parquet, text_tables
from opwire_app.cli.files.options import ReadOptions
from opwire_ops.core.atomic_write import open_output
from opwire_ops.core.dtypes import Array
from opwire_ops.core.errors import InvalidArgument, ShapeMismatch, show, within
from opwire_ops.core.untyped import Untyped
from opwire_ops.graph.tensors import Stored

Data: TypeAlias = Array | Untyped | Stored


class Format(NamedTuple):
    """How to read and write one kind of file, and what parts of it a user can pick."""

    read: Callable[[BinaryIO, ReadOptions], Data | dict[str, Array]]
    write: Callable[[BinaryIO, Array, str], None]  # the string is the tensor's key, in a format that has keys
    parts: Literal["keys", "columns"] | None = None
    magic: bytes | None = None  # a pattern for the file's first bytes


FORMATS = {
    ".npy": Format(arrays.read_npy, arrays.write_npy, None, rb"\x93NUMPY"),
    ".npz": Format(arrays.read_npz, arrays.write_npz, "keys", rb"PK\x03\x04"),
    ".safetensors": Format(arrays.read_safetensors, arrays.write_safetensors, "keys", rb"(?s).{4}\0{4}\{"),
    ".json": Format(arrays.read_json, arrays.write_json),
    ".csv": Format(text_tables.read, partial(text_tables.write, separator=","), "columns"),
    ".tsv": Format(partial(text_tables.read, is_tsv=True), partial(text_tables.write, separator="\t"), "columns"),
    ".parquet": Format(parquet.read, parquet.write, "columns", rb"PAR1[\0\x15\x19]"),
}
PICKLE_SUFFIXES = (".pt", ".pth", ".pkl", ".pickle", ".ckpt", ".joblib")


def read_file(path: str, options: ReadOptions, part: str | None = None) -> tuple[Format, dict[str, Data]]:
    """The file's format and the chosen tensors by key. `part` is a key or columns, whichever the format has."""
    with within(f"cannot read {show(path)}"):
        try:
            with _open_seekable(path) as file:
                format = _input_format(Path(path).suffix.lower(), file.read(64))
                if part is not None:
                    options = (
                        replace(options, columns=part) if format.parts == "columns" else replace(options, key=part)
                    )
                if (options.key is not None or options.all_keys) and format.parts != "keys":
                    raise InvalidArgument("it has no keys, as .npz and safetensors files do")
                file.seek(0)
                contents = format.read(file, options)
        except OSError as error:
            raise InvalidArgument(error.strerror or str(error).splitlines()[0]) from None
        except MemoryError:
            raise InvalidArgument("its tensor does not fit in memory") from None
    return format, dict(contents) if isinstance(contents, dict) else {"": contents}


@contextmanager
def _open_seekable(path: str) -> Iterator[BinaryIO]:
    """Open a file, or standard input for `-`. A stream is copied to a temporary file, since the readers seek."""
    with ExitStack() as stack:
        file = sys.stdin.buffer if path == "-" else stack.enter_context(Path(path).open("rb"))
        if path == "-" or not file.seekable():
            stream, file = file, stack.enter_context(tempfile.TemporaryFile())
            shutil.copyfileobj(stream, file)
            file.seek(0)
        yield file


def _input_format(suffix: str, start: bytes) -> Format:
    """A binary format is known by its first bytes, whatever the file's name. Text is known by its suffix."""
    for format in FORMATS.values():
        if format.magic and re.match(format.magic, start):
            return format
    if suffix in PICKLE_SUFFIXES or re.match(rb"\x80[\x02-\x05]", start):
        raise InvalidArgument(arrays.PICKLE_ADVICE)
    return FORMATS.get(suffix) or FORMATS[".json" if re.match(rb"(\xef\xbb\xbf)?\s*[\[{]", start) else ".csv"]


def output_format(path: Path) -> Format:
    """The format that the suffix names. A name without one gets `.npy`, and standard output, `-`, gets JSON."""
    suffix = ".json" if str(path) == "-" else path.suffix.lower() or ".npy"
    if suffix not in FORMATS:
        raise InvalidArgument(f"cannot write {show(str(path))}: its suffix is not one of {', '.join(FORMATS)}")
    return FORMATS[suffix]


def write_files(outputs: list[tuple[Path, Array]], name: str) -> None:
    """Write each tensor to its path. If a format refuses its tensor, none of the files appears."""
    with ExitStack() as stack:
        for path, array in outputs:
            format = output_format(path)
            if format.parts == "columns":
                if array.ndim > 2 or 0 in array.shape[1:]:
                    raise ShapeMismatch(f"a table cannot hold shape {list(array.shape)}; write an .npy or JSON file")
                array = array if array.ndim == 2 else array.reshape(-1, 1)
            format.write(stack.enter_context(open_output(path)), array, name)
