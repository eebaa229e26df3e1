"""Where things are in a store's folder. A `file` is a path within it, as text."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple, TypeAlias

from opwire_ops.core.errors import InvalidArgument, NotFound, show, suggest
from opwire_ops.core.names import STORED_NAME, check_stored_name

# No name starts with a dot, so none can clash with these.
JOURNAL, LOCKS, STAGING = ".opwire/journal", ".opwire/locks", ".opwire/staging"
RECEIPTS = (".opwire/receipts-0", ".opwire/receipts-1")
MANIFEST = "opwire-backup.json"

# The arrays of a table, each in a file of its own. A table exists if the first one does.
PARTS = ("settings", "counts", "keys", "times", "rows", "state", "index")

MOST_SUGGESTED = 32  # names that a missing one is compared with, so that a miss costs little in a large store

Contents: TypeAlias = dict[str, list[str]]  # the names of some "tensors", "graphs" and "tables"


class Kind(NamedTuple):
    """A kind of stored thing, tensors, graphs or tables, and how their files are named."""

    noun: str
    folder: str
    suffix: str
    remedy: str = "put it again or delete it"

    def file(self, name: str) -> str:
        return f"{self.folder}{check_stored_name(name)}{self.suffix}"

    def files(self, name: str) -> list[str]:
        """All the files of one thing, which are several for a table."""
        return [kind.file(name) for kind in (PART.values() if self is TABLE else [self])]

    def names(self, root: Path, most: int | None = None) -> list[str]:
        """The names in the store, in order. With `most`, the search ends once it has found so many."""
        pattern = re.compile(f"({STORED_NAME}){re.escape(self.suffix)}")
        with suppress(FileNotFoundError), os.scandir(root / self.folder) as entries:
            return sorted(islice((match[1] for entry in entries if (match := pattern.fullmatch(entry.name))), most))
        return []

    def missing(self, root: Path, name: str) -> NotFound:
        return NotFound(f"there is no {self.noun} {show(name)}{suggest(name, self.names(root, MOST_SUGGESTED))}")

    def damaged(self, name: str, cause: object) -> InvalidArgument:
        return InvalidArgument(f"the file of {self.noun} {show(name)} is damaged ({cause}); {self.remedy}")


TENSOR = Kind("stored tensor", "", ".safetensors")
GRAPH = Kind("saved graph", "graphs/", ".msgpack")
PART = {part: Kind("table", "tables/", f".{part}.safetensors", "restore it or delete it") for part in PARTS}
TABLE = PART[PARTS[0]]
KINDS = (TENSOR, GRAPH, TABLE)

_KINDS_OF_FILE = (TENSOR, GRAPH, *PART.values())
FILE_PATTERN = "|".join(f"{kind.folder}{STORED_NAME}{re.escape(kind.suffix)}" for kind in _KINDS_OF_FILE)


def all_files(root: Path, prefix: str = "") -> list[str]:
    """The files of all that is stored under a name that starts with `prefix`."""
    return [kind.file(name) for kind in _KINDS_OF_FILE for name in kind.names(root) if name.startswith(prefix)]


def is_backup(root: Path) -> bool:
    """Whether the folder's manifest describes it. It no longer does once a server has opened the folder to write."""
    return (root / MANIFEST).exists() and not (root / JOURNAL).exists()


def require_store_or_backup(root: Path) -> None:
    """Raises `InvalidArgument` unless the folder is one. Its `tables` folder is not, though parts look like tensors."""
    if os.path.isfile(root):  # noqa: PTH113
        raise InvalidArgument(f"{show(str(root))} is a file, but a backup is a folder; unpack a tar into one first")
    parent, name = os.path.split(os.path.realpath(root))
    if f"{name}/" == TABLE.folder and any(os.path.lexists(Path(parent, mark)) for mark in (JOURNAL, MANIFEST)):
        raise InvalidArgument(f"{show(str(root))} is only a part of a store or backup; name the folder that holds it")
    if not (os.path.isdir(root) and (os.path.exists(root / JOURNAL) or is_backup(root) or all_files(root))):  # noqa: PTH110, PTH112
        raise InvalidArgument(f"there is no store or backup at {show(str(root))}")


def owner_of(file: str) -> tuple[Kind, str]:
    """The kind and the name of the thing that a file belongs to. The file must match `FILE_PATTERN`."""
    folder, slash, rest = file.rpartition("/")
    kind = next(kind for kind in KINDS if kind.folder == folder + slash)
    return kind, rest.rsplit(".", kind.suffix.count("."))[0]


def owners_of(files: Iterable[str]) -> list[tuple[Kind, str]]:
    return sorted(set(map(owner_of, files)))


def contents_of(files: Iterable[str]) -> Contents:
    owners = owners_of(files)
    groups = {"tensors": TENSOR, "graphs": GRAPH, "tables": TABLE}
    return {group: [name for each, name in owners if each is kind] for group, kind in groups.items()}


def spelling(path: Path) -> str | None:
    """The name by which its folder lists `path`, or None if it is absent. They differ on a disk that ignores case."""
    if not os.path.lexists(path):
        return None
    if not os.path.lexists(path.with_suffix(path.suffix.upper())):
        return path.name
    alike = [name for name in os.listdir(path.parent) if name.lower() == path.name.lower()]  # noqa: PTH208
    return path.name if path.name in alike else next(iter(alike), None)


def exists(path: Path) -> bool:
    """Whether there is a file of exactly this name."""
    return spelling(path) == path.name


def require_distinct(root: Path, files: Iterable[str]) -> None:
    """Raises `InvalidArgument` if the disk would take one of these files for another, which differs only in case."""
    seen: dict[str, str] = {}
    for file in files:
        path = root / file
        other = spelling(path) or path.name
        if seen.setdefault(file.lower(), file) != file and (root / JOURNAL.upper()).exists():
            other = Path(seen[file.lower()]).name
        if other != path.name:
            raise InvalidArgument(
                f"the store's disk ignores case, so it cannot hold {show(path.name)} beside {show(other)}; "
                "choose another name"
            )
