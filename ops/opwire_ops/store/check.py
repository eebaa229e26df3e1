"""Finding what is damaged in a store or a backup, without changing it."""

import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from opwire_ops.core.deadline import Deadline
from opwire_ops.core.errors import InvalidArgument, Overloaded, show
from opwire_ops.core.machine import require_file_locks
from opwire_ops.store.archive import CHUNK
from opwire_ops.store.damage import find_damage
from opwire_ops.store.layout import JOURNAL, MANIFEST, Kind, all_files, is_backup, owners_of, require_store_or_backup
from opwire_ops.store.manifest import Summary, Summing, differences, read_manifest


class Fault(NamedTuple):
    """A damaged file, and what is wrong with it."""

    file: str
    problem: str


@dataclass
class Report:
    """What a check found. A store has no checksums, so there only the structure of each file is checked."""

    checked: int = 0  # tensors, graphs and tables
    has_checksums: bool = False
    faults: list[Fault] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # of what is not damage


def check(folder: str | os.PathLike[str]) -> Report:
    """Reads a backup, or a store, which may be in use. Raises `InvalidArgument` if the folder is neither."""
    require_store_or_backup(root := Path(folder).expanduser())
    paths = {file: root / file for file in all_files(root)}
    owners = owners_of(paths)
    report, problems = Report(len(owners), is_backup(root)), {}
    if is_store := (root / JOURNAL).exists():
        problems = _check_journal(root, report.notes)
    if is_store and not problems:
        problems = _check_under_locks(root, owners, report.notes)
    else:
        for kind, name in owners:
            problems |= find_damage(kind, name, paths)
    if report.has_checksums:
        problems |= _check_sums(root, paths)
    report.faults = [Fault(*each) for each in sorted(problems.items())]
    return report


def _check_journal(root: Path, notes: list[str]) -> dict[str, str]:
    require_file_locks("checking a store")
    from opwire_ops.store.journal import count_changes

    try:
        if count := count_changes(root):
            notes.append(f"the journal holds {count} change(s): the store is in use, or is recovered at its next start")
    except (InvalidArgument, OSError) as error:
        return {JOURNAL: str(error)}
    return {}


def _check_under_locks(root: Path, owners: list[tuple[Kind, str]], notes: list[str]) -> dict[str, str]:
    from opwire_ops.store.store import Store

    store = Store(root, read_only=True)
    problems: dict[str, str] = {}
    for kind, name in owners:
        try:
            with store.transaction([name], [], Deadline(), kind):
                if paths := {file: root / file for file in kind.files(name) if os.path.lexists(root / file)}:
                    problems |= find_damage(kind, name, paths)
        except Overloaded:
            notes.append(f"{kind.noun} {show(name)} is not checked: a write is half made, which the next start ends")
    return problems


def _check_sums(root: Path, paths: Mapping[str, Path]) -> dict[str, str]:
    try:
        listed = read_manifest((root / MANIFEST).read_bytes())
    except (InvalidArgument, OSError) as error:
        return {MANIFEST: str(error)}
    found: dict[str, Summary] = {}
    for file, path in paths.items():
        with suppress(OSError), path.open("rb") as opened:  # one that cannot be read counts as missing
            summing = Summing()
            while chunk := opened.read(CHUNK):
                summing.add(chunk)
            found[file] = summing.summary
    return differences(listed, found)
