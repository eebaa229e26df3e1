"""Unpacking a store's archive, an uncompressed tar, into a directory that a server can open."""

import os
import re
import shutil
import tarfile
from collections.abc import Iterator
from pathlib import Path

from opwire_ops.core.atomic_write import cannot_write, written_atomically
from opwire_ops.core.chunks import ChunkReader
from opwire_ops.core.errors import InvalidArgument, Malformed, show
from opwire_ops.store.layout import FILE_PATTERN, MANIFEST, Contents, all_files, contents_of

_MEMBER_NAME = re.compile(f"{FILE_PATTERN}|{re.escape(MANIFEST)}")
_BLOCK_BYTES = 1 << 20


def check_destination(folder: Path) -> None:
    """Refuse a folder that cannot take a backup. The rename at the end would find out only after a long copy."""
    if os.path.ismount(folder):
        raise InvalidArgument(f"{show(str(folder))} is a mount point; name a new directory inside it")
    try:
        if folder.exists() and any(folder.iterdir()):
            raise InvalidArgument(f"{show(str(folder))} is not empty; a backup needs a new or empty directory")
    except OSError as error:
        raise cannot_write(folder, error) from None


def unpack(chunks: Iterator[bytes], folder: Path) -> Contents:
    """Unpack the archive as it arrives, and return the names in it. `folder` appears only if the whole archive does."""
    with written_atomically(folder) as partial:
        partial.mkdir()
        try:
            with tarfile.open(fileobj=ChunkReader(chunks), mode="r|", bufsize=_BLOCK_BYTES) as archive:
                for member in archive:
                    _extract(archive, member, partial)
        except tarfile.TarError as error:
            raise Malformed(f"the backup is not a whole tar archive: {error}") from None
        for _ in chunks:  # tarfile does not read to the end, and only the end shows that a download was cut off
            pass
    return contents_of(all_files(folder))


def _extract(archive: tarfile.TarFile, member: tarfile.TarInfo, folder: Path) -> None:
    if not (member.isfile() and _MEMBER_NAME.fullmatch(member.name) and (source := archive.extractfile(member))):
        raise Malformed(f"the backup holds {show(member.name)}, which is not a tensor, a graph or a table")
    path = folder / member.name
    path.parent.mkdir(exist_ok=True)
    with path.open("xb") as file:
        shutil.copyfileobj(source, file, _BLOCK_BYTES)
