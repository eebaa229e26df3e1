"""`opwire check`: name what is damaged in a store or a backup."""

from pathlib import Path
from typing import Annotated

import typer

from opwire_ops.core.errors import InvalidArgument, show


def check(
    folder: Annotated[Path, typer.Argument(metavar="DIR", envvar="OPWIRE_STORE", help="A store or a backup.")],
) -> None:
    """Read a store or a backup, and name what is damaged. It changes nothing, and a server may have the store open."""
    from opwire_ops.store.check import check

    report = check(folder)
    for line in [*report.notes, *(f"{fault.file}: {fault.problem}" for fault in report.faults)]:
        print(line)
    if report.faults:
        raise InvalidArgument(f"{show(str(folder))} has {len(report.faults)} fault(s)")
    depth = "structure and checksums" if report.has_checksums else "structure; it has no checksums"
    print(f"{folder}: no damage in {report.checked} tensor(s), graph(s) and table(s) (by {depth})")
