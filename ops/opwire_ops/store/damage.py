"""Reading files as a server would, to find those that it could not use."""

import mmap
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from opwire_ops.core.errors import InvalidArgument, OpwireError
from opwire_ops.store.graphs import read_saved_graph
from opwire_ops.store.layout import GRAPH, PARTS, TABLE, Kind
from opwire_ops.store.tensor_file import read_mapped
from opwire_ops.tables.parts import check_parts


def find_damage(kind: Kind, name: str, paths: Mapping[str, Path]) -> dict[str, str]:
    """What is wrong with each file of one tensor, graph or table. `paths` says where the files lie."""
    problems, contents = {}, []
    for file in kind.files(name):
        try:
            contents.append(_read(kind, paths[file]))
        except (KeyError, FileNotFoundError):
            problems[file] = "it is missing"
        except OSError as error:
            problems[file] = f"it cannot be read: {error.strerror}"
        except OpwireError as error:
            problems[file] = str(error)
    if kind is TABLE and not problems:
        try:
            check_parts({part: tensor.array for part, tensor in zip(PARTS, contents, strict=True)})
        except OpwireError as error:
            problems[f"{TABLE.folder}{name}.*"] = str(error)
    return problems


def _read(kind: Kind, path: Path) -> Any:
    with path.open("rb") as file:
        if not file.read(1):
            raise InvalidArgument("it is empty")
        contents = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    return read_saved_graph(contents) if kind is GRAPH else read_mapped(contents)
