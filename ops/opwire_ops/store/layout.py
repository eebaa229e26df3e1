"""Where things are in a store's folder. A `file` is a path within it, as text."""

import os
import re
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from opwire_ops.core.errors import InvalidArgument, NotFound, show, suggest
from opwire_ops.core.names import STORED_NAME, check_stored_name

# No name starts with a dot, so none can clash with these.
JOURNAL, LOCKS, STAGING = ".opwire/journal", ".opwire/locks", ".opwire/staging"

MOST_SUGGESTED = 32  # names that a missing one is compared with, so that a miss costs little in a large store


class Kind(NamedTuple):
    """A kind of stored thing, tensors or graphs, and how their files are named."""

    noun: str
    folder: str
    suffix: str

    def file(self, name: str) -> str:
        return f"{self.folder}{check_stored_name(name)}{self.suffix}"

    def names(self, root: Path, most: int | None = None) -> list[str]:
        """The names in the store, in order. With `most`, only so many of its folder's entries are looked at."""
        pattern = re.compile(f"({STORED_NAME}){re.escape(self.suffix)}")
        with suppress(FileNotFoundError), os.scandir(root / self.folder) as entries:
            return sorted(match[1] for entry in islice(entries, most) if (match := pattern.fullmatch(entry.name)))
        return []

    def missing(self, root: Path, name: str) -> NotFound:
        return NotFound(f"there is no {self.noun} {show(name)}{suggest(name, self.names(root, MOST_SUGGESTED))}")

    def damaged(self, name: str, cause: object) -> InvalidArgument:
        return InvalidArgument(f"the file of {self.noun} {show(name)} is damaged ({cause}); put it again or delete it")


TENSOR = Kind("stored tensor", "", ".safetensors")
GRAPH = Kind("saved graph", "graphs/", ".msgpack")
FILE_PATTERN = "|".join(f"{kind.folder}{STORED_NAME}{re.escape(kind.suffix)}" for kind in (TENSOR, GRAPH))


def all_files(root: Path) -> list[str]:
    return [kind.file(name) for kind in (TENSOR, GRAPH) for name in kind.names(root)]
