"""Committing a transaction. Those of one process that wait for the journal together share one record and one flush."""

import os
import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from opwire_ops.core.deadline import Deadline
from opwire_ops.core.errors import InvalidArgument, show
from opwire_ops.store import receipts
from opwire_ops.store.changes import Change, Grow, Remove, Replace
from opwire_ops.store.disk import file_size, reporting_a_full_disk
from opwire_ops.store.journal import Journal, locked_journal
from opwire_ops.store.layout import require_distinct
from opwire_ops.store.locks import Locks
from opwire_ops.store.maps import Mapped
from opwire_ops.store.receipts import Receipt
from opwire_ops.store.staging import Staged, require_room

_DEADLINE_CHECK_SECONDS = 0.02


@dataclass(eq=False)
class Commit:
    """What one transaction writes. It holds its `locks`, so no other that is waiting changes the same files."""

    changes: Sequence[Change]
    staged: Sequence[Staged]
    receipts: Sequence[Receipt]
    locks: Locks
    deadline: Deadline
    may_join: bool = True
    is_taken: bool = False  # by the thread that holds the journal
    is_done: bool = False
    error: Exception | None = None  # that ended it


class Committer:
    """Lets one thread at a time write to the journal, and has it take along the commits of those that wait."""

    def __init__(self, root: Path, maps: Mapped, limit: int) -> None:
        self._root, self._maps, self.limit = root, maps, limit
        self._changed = threading.Condition()
        self._waiting: list[Commit] = []
        self._has_leader = False

    def commit(self, commit: Commit) -> None:
        """Returns once it is on disk. If this raises, nothing has happened."""
        require_distinct(self._root, [each.file for each in commit.staged])
        while self._wait_to_lead(commit):
            try:
                with reporting_a_full_disk(), locked_journal(self._root, commit.deadline) as journal:
                    self._lead(journal, commit)
            finally:
                with self._changed:
                    self._has_leader = False
                    self._changed.notify_all()
        try:
            if commit.error:
                with reporting_a_full_disk():
                    raise commit.error
        finally:
            commit.error = None  # or its traceback would keep the transaction's files mapped until a garbage collection

    def _wait_to_lead(self, commit: Commit) -> bool:
        """Waits until this thread is the leader, or returns False once the commit is done."""
        with self._changed:
            self._waiting.append(commit)
            try:
                while self._has_leader and not commit.is_done:
                    if not commit.is_taken:
                        commit.deadline.check()
                    self._changed.wait(_DEADLINE_CHECK_SECONDS)
            finally:
                self._waiting.remove(commit)
            self._has_leader |= not commit.is_done
            return not commit.is_done

    def _lead(self, journal: Journal, leader: Commit) -> None:
        with self._changed:
            others = [x for x in self._waiting if leader.may_join and x.may_join and not x.is_done]
            for commit in others:
                commit.is_taken = True
        try:
            self._write(journal, [leader, *others])
        except Exception as error:
            self._end(journal, [leader, *others], error)
        else:
            self._end(journal, [leader, *others], None)

    def _end(self, journal: Journal, commits: Sequence[Commit], error: Exception | None) -> None:
        is_settled = journal.is_settled()
        for commit in commits:
            if is_settled:
                with suppress(OSError):
                    commit.locks.unmark()
            if error and len(commits) > 1 and is_settled:  # each tries alone, so that only the one at fault fails
                commit.may_join = commit.is_taken = False
            else:
                self._tidy_after(commit, is_settled)
                commit.error, commit.is_done = error, True

    def _write(self, journal: Journal, commits: Sequence[Commit]) -> None:
        for commit in commits:
            commit.deadline.check()
        changes = [change for commit in commits for change in commit.changes]
        is_deletion = bool(changes) and all(isinstance(change, Remove) for change in changes)
        changes += receipts.to_changes(self._root, [x for c in commits for x in c.receipts], is_deletion=is_deletion)
        self._require_room_to_grow(journal, changes)
        try:
            for commit in commits:
                commit.locks.mark()
            journal.commit(changes, self._maps.writer)
        except (IsADirectoryError, PermissionError) as error:
            file = os.path.relpath(error.filename2 or error.filename, self._root)
            raise InvalidArgument(f"the store cannot change its file {show(file)}: {error.strerror}") from None

    def _require_room_to_grow(self, journal: Journal, changes: Sequence[Change]) -> None:
        if more := sum(change.new_size - change.size for change in changes if isinstance(change, Grow)):
            freed = sum(file_size(self._root / change.file) for change in changes if isinstance(change, Replace))
            require_room(self._root, journal, self.limit + freed, more, 0)

    def _tidy_after(self, commit: Commit, is_settled: bool) -> None:
        for staged in commit.staged:
            staged.close(keep=not is_settled)  # now, or the next writer would take its lock for a download's
        for change in commit.changes:
            if isinstance(change, Replace | Remove):
                self._maps.forget(change.file)
