"""A backup on its way into a store: its tar is staged as it arrives, checked, and then committed as a whole."""

import io
import re
import tarfile
import threading
from collections.abc import Awaitable, Callable
from contextlib import ExitStack, closing
from pathlib import PurePosixPath

from opwire_ops.core.deadline import Deadline
from opwire_ops.core.errors import InvalidArgument, Malformed, show
from opwire_ops.store import manifest
from opwire_ops.store.damage import find_damage
from opwire_ops.store.disk import file_size
from opwire_ops.store.layout import FILE_PATTERN, MANIFEST, owner_of, owners_of
from opwire_ops.store.staging import Staged, stage_another
from opwire_ops.store.store import Store

_EXTENSIONS = (tarfile.XHDTYPE, tarfile.XGLTYPE, tarfile.GNUTYPE_LONGNAME)  # headers that describe the next member
LONGEST_HEADERS = 2**16
_MOST_NAMED = 5  # damaged files in one message

_is_stored_file = re.compile(FILE_PATTERN).fullmatch


class Restoring:
    """The files of a backup whose names start with `prefix`.

    For each member of the tar, `begin` it and `add` its data; then `finish`, and publish `staged`.
    Any thread may `close` it at any time: that waits for the step under way.
    """

    def __init__(self, store: Store, prefix: str, deadline: Deadline) -> None:
        self._store, self._prefix, self._deadline = store, prefix, deadline
        self._stepping, self._files = threading.Lock(), ExitStack()
        self.staged: dict[str, Staged] = {}
        self._sums: dict[str, manifest.Summing] = {}
        self._manifest: bytearray | None = None
        self._current: str | None = None  # the member whose data is arriving, if it is wanted
        self._growth = 0

    def begin(self, member: tarfile.TarInfo) -> None:
        path, self._current = PurePosixPath(member.name), None
        if member.isdir() or path.name.startswith("."):  # what a file manager or macOS's tar adds
            return
        if not (member.isfile() and ((file := str(path)) == MANIFEST or _is_stored_file(file))):
            raise InvalidArgument(f"the backup holds {show(member.name)}, which is not a tensor, a graph or a table")
        if file in self.staged or (file == MANIFEST and self._manifest is not None):
            raise InvalidArgument(f"the backup holds {show(file)} twice")
        if file == MANIFEST:
            if member.size > manifest.MOST_BYTES:
                raise InvalidArgument(f"the backup's {MANIFEST} is over {manifest.MOST_BYTES} bytes")
            self._current, self._manifest = file, bytearray()
        elif self._is_wanted(file):
            root = self._store.root
            self._growth += member.size - file_size(root / file)
            with self._stepping:
                staged = stage_another(root, file, member.size, self._growth, self._store.limit, self._deadline)
                self.staged[file] = self._files.enter_context(closing(staged))
            self._current, self._sums[file] = file, manifest.Summing()

    def add(self, data: memoryview) -> None:
        if self._current == MANIFEST and self._manifest is not None:
            self._manifest += data
        elif self._current:
            self._sums[self._current].add(data)
            with self._stepping:
                self.staged[self._current].write(data)

    def finish(self) -> None:
        """Flushes the files. Raises `InvalidArgument` if any is damaged or missing, or if there is none."""
        with self._stepping:
            if problems := self._wrong_sums() or self._damage():
                named = [f"{file} ({problem})" for file, problem in sorted(problems.items())[:_MOST_NAMED]]
                raise InvalidArgument(f"the backup has {len(problems)} damaged file(s): {'; '.join(named)}")
            if not self.staged:
                raise InvalidArgument(f"the backup holds nothing whose name starts with {show(self._prefix)}")
            for staged in self.staged.values():
                staged.finish()

    def close(self) -> None:
        with self._stepping:
            self._files.close()

    def _is_wanted(self, file: str) -> bool:
        return owner_of(file)[1].startswith(self._prefix)

    def _wrong_sums(self) -> dict[str, str]:
        if self._manifest is None:
            return {}
        try:
            listed = manifest.read_manifest(bytes(self._manifest))
        except InvalidArgument as error:
            return {MANIFEST: str(error)}
        wanted = {file: summary for file, summary in listed.items() if self._is_wanted(file)}
        return manifest.differences(wanted, {file: summing.summary for file, summing in self._sums.items()})

    def _damage(self) -> dict[str, str]:
        paths = {file: staged.path for file, staged in self.staged.items()}
        problems: dict[str, str] = {}
        for kind, name in owners_of(paths):
            problems |= find_damage(kind, name, paths)
        return problems


async def next_member(read: Callable[[int], Awaitable[memoryview]]) -> tarfile.TarInfo | None:
    """The header of a tar's next member, or None at its end. `read` gives exactly so many more bytes.

    tarfile would read the stream by itself only on a thread, which a slow client could then hold.
    """
    headers = io.BytesIO()
    try:
        while any(block := bytes(await read(tarfile.BLOCKSIZE))):
            headers.write(block)
            if (member := tarfile.TarInfo.frombuf(block, "utf-8", "replace")).type not in _EXTENSIONS:
                headers.seek(0)
                member = tarfile.TarFile(fileobj=headers).next() or member
                if member.size < 0:
                    raise tarfile.HeaderError("a member has a negative size")
                return member
            if not 0 <= member.size <= LONGEST_HEADERS - headers.tell():
                raise tarfile.HeaderError("a member's headers are too long")
            headers.write(await read(member.size + -member.size % tarfile.BLOCKSIZE))
    except (tarfile.TarError, ValueError) as error:
        raise Malformed(f"the body is not a tar archive: {error}") from None
    return None
