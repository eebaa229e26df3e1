"""kill -9 of a server, or of one of its workers, while four clients write and one reads; then a check of the store.

Writer `w` counts its requests in rows `w`, `w + 4`, ... of every tensor of a group, all in one request. So a group
is whole if each writer's rows hold one number throughout, and has lost nothing if that covers what was acknowledged.

The writers also step on one table, with a key of their own each time and with some keys that are new. The table is
whole if each step's new keys are all there or none, and a writer's own row has had as many steps as are there.
Each round ends by sending the unanswered writes again, under their keys, after which each must have counted once.
"""

import http.client
import io
import itertools
import os
import random
import re
import signal
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import msgpack
import numpy as np

from opwire_ops.store.check import check
from tests.support.servers import MSGPACK, Server, eventually, packed, unpacked

WRITERS, ROWS, WIDTH = 4, 32, 256
NPY = "application/octet-stream"
GROUPS = {  # how each tensor of a group is written
    "one": ["rows"],
    "pair": ["rows", "rows"],
    "mixed": ["rows", "whole"],
    "wholes": ["whole", "whole"],
}
UPLOAD = "upload"  # not a group: each writer puts a tensor of its own, filled with its count
TABLE, NEW_KEYS, MOST_STEPS = "table", 64, 100  # after that many steps it starts again, so that it often grows

_ZEROS = np.zeros((WRITERS * ROWS, WIDTH), np.int32)


class NoAnswer(Exception):
    pass


def crash(rounds, seed, workers):
    """Raises if a write is lost or torn, and otherwise returns counts of what happened.

    With several workers, four rounds in five kill one of them and leave the rest running.
    """
    with Server("--workers", workers, until="live") as server:
        trial = _Trial(server, workers, random.Random(seed))
        for number in range(rounds):
            trial.round(whole=workers == 1 or number % 5 == 2, moment=["torn", "any", "growing", "any"][number % 4])
        return trial.figures


class _Trial:
    def __init__(self, server, workers, chance):
        self.figures = Counter()
        self._server, self._workers, self._chance = server, workers, chance
        self._dead = set()
        self._sure = {kind: [0] * WRITERS for kind in [*GROUPS, UPLOAD, TABLE]}  # acknowledged
        self._sent = {kind: [0] * WRITERS for kind in self._sure}
        for name in [name for group in GROUPS for name in _names(group)] + _names(UPLOAD):
            self._put(name, _ZEROS)
        self._serials, self._unanswered = itertools.count(1), set()
        self._create_table()

    def round(self, whole, moment):
        workers, before = self._serving(), self._acknowledged()
        stop = threading.Event()
        self._kinds = [TABLE] if moment == "growing" else list(self._sure)
        with ThreadPoolExecutor(WRITERS + 1) as pool:
            clients = [pool.submit(self._write, w, random.Random(self._chance.random()), stop) for w in range(WRITERS)]
            clients.append(pool.submit(self._read, random.Random(self._chance.random()), stop))

            def wait_for(condition):
                eventually(lambda: condition() or any(client.done() for client in clients), seconds=180, pause=0.0002)

            try:
                wait_for(lambda: self._acknowledged() >= before + WRITERS)
                time.sleep(self._chance.uniform(0, 0.03 if moment == "growing" else 0.3))
                if moment == "torn":  # which few moments are
                    wait_for(lambda: self._freeze_if_torn(workers))
                    self.figures["kills while the files were torn"] += 1
                elif moment == "growing":
                    wait_for(lambda: self._freeze_if_growing(workers))
                    self.figures["kills while the table grew"] += 1
                victims = (
                    workers if whole else [(moment != "any" and self._committer()) or self._chance.choice(workers)]
                )
                self._dead.update(victims)
                if whole:
                    self._server.kill()
                else:
                    os.kill(victims[0], signal.SIGKILL)
                    _signal(set(workers) - self._dead, signal.SIGCONT)
                    then = self._acknowledged()
                    wait_for(lambda: self._acknowledged() >= then + 2 * WRITERS)
            finally:
                stop.set()
            for client in clients:
                client.result()
        self.figures["kills of the server" if whole else "kills of a worker"] += 1
        self.figures["acknowledged writes"] += self._acknowledged() - before
        if whole:
            self._server.start()
        self._settle()

    def _serving(self):
        def started():
            pids = map(int, re.findall(r"Started server process \[(\d+)\]", self._server.log))
            return [pid for pid in pids if pid not in self._dead]

        eventually(lambda: len(started()) == self._workers, seconds=180)
        return started()

    def _acknowledged(self):
        return sum(map(sum, self._sure.values()))

    def _freeze_if_torn(self, workers):
        """Stops the workers, and lets them go on unless a group's files on disk are half written."""
        time.sleep(self._chance.uniform(0, 0.005))
        _signal(workers, signal.SIGSTOP)
        time.sleep(0.001)
        for group in GROUPS:
            files = [(self._server.store / f"{name}.safetensors").read_bytes() for name in _names(group)]
            data = b"".join(file[-_ZEROS.nbytes :] for file in files)
            rows = np.frombuffer(data, np.int32).reshape(-1, WRITERS, WIDTH)
            if (rows != rows[0]).any():
                return True
        _signal(workers, signal.SIGCONT)
        return False

    def _freeze_if_growing(self, workers):
        """As `_freeze_if_torn`, for a record that is not made yet, and that extends or replaces a table's file."""

        def is_growing():
            with (self._server.store / ".opwire/journal").open("rb") as journal:
                journal.seek(int.from_bytes(journal.read(24)[16:], "little"))
                return re.search(rb"(grow|replace)\xa4file.{1,2}tables/", journal.read(), re.DOTALL)

        if is_growing():
            _signal(workers, signal.SIGSTOP)
            time.sleep(0.001)
            if is_growing():
                return True
            _signal(workers, signal.SIGCONT)
        return False

    def _committer(self):
        """The process that holds the journal, where the system tells."""
        locks, journal = Path("/proc/locks"), (self._server.store / ".opwire/journal").stat().st_ino
        holder = locks.exists() and re.search(rf"WRITE (\d+) \w+:\w+:{journal} ", locks.read_text())
        return holder and int(holder[1])

    def _write(self, writer, chance, stop):
        while not stop.is_set():
            kind = chance.choice(self._kinds)
            self._sent[kind][writer] += 1
            try:
                if kind == UPLOAD:
                    self._put(_names(kind)[writer], _ZEROS + self._sent[kind][writer])
                    self._sure[kind][writer] = self._sent[kind][writer]
                else:
                    self._unanswered.add(write := (kind, writer, next(self._serials)))
                    self._count(*write)
            except NoAnswer:
                stop.wait(0.1)

    def _count(self, kind, writer, serial):
        if kind == TABLE:
            self._ask("POST", "/tables/table/step", _step(writer, serial), key=serial)
            self._steps.append(serial)
        else:
            self._ask("POST", "/graph", _increment(kind, writer), key=serial)
        self._sure[kind][writer] += 1
        self._unanswered.remove((kind, writer, serial))

    def _read(self, chance, stop):
        while not stop.wait(0.01):
            try:
                self._check(chance.choice(list(self._sure)))
                _counts([self._get(chance.choice(_names(chance.choice(list(GROUPS)))))])  # a download pins its file
            except NoAnswer:
                continue

    def _check(self, kind):
        least = list(self._sure[kind])
        if kind == UPLOAD:
            found = [_only_value(self._get(name)) for name in _names(kind)]
        elif kind == TABLE:
            found = self._steps_in_table()
        else:
            body = {"inputs": {name: {"ref": name} for name in _names(kind)}, "outputs": _names(kind)}
            reply = msgpack.unpackb(self._ask("POST", "/graph", msgpack.packb(body)))
            found = _counts(list(map(unpacked, reply["outputs"])))
        for low, count, high in zip(least, found, self._sent[kind], strict=True):
            assert low <= count <= high, f"{kind} holds {found}: {least} were acknowledged, {self._sent[kind]} sent"
        return found

    def _steps_in_table(self):
        """Each writer's count of steps. Every acknowledged one must be there, and every key must lead to its row."""
        acknowledged = list(self._steps)
        blocks = msgpack.unpackb(self._ask("POST", "/tables/table/export", None))["blocks"]
        keys, rows = (np.concatenate([unpacked(x[field]) for x in blocks] or [[]]) for field in ("keys", "rows"))
        is_own = keys < 0
        steps, sizes = np.unique(keys[~is_own].astype(int) // NEW_KEYS, return_counts=True)
        assert (sizes == NEW_KEYS).all(), "a step is torn: only some of its keys are there"
        assert np.isin(acknowledged, steps // WRITERS).all(), "an acknowledged step is lost"
        assert (rows[~is_own] == 1).all(), "a key has lost its row"
        if steps.size:
            found = self._ask("POST", "/tables/table/lookup", msgpack.packb({"keys": packed(keys[~is_own])}))
            assert (unpacked(msgpack.unpackb(found)["rows"]) == 1).all(), "the index has lost a key"
        counts = np.bincount(steps % WRITERS, minlength=WRITERS).tolist()
        expected = {~writer: (np.arange(1, n + 1) ** -0.5).sum() for writer, n in enumerate(counts) if n}  # by Adagrad
        assert keys[is_own].tolist() == sorted(expected)
        for key, row in zip(keys[is_own], rows[is_own], strict=True):
            assert np.allclose(row, expected[key], rtol=0, atol=1e-3), "a row or its state has missed a step"
        return counts

    def _create_table(self):
        definition = {"dim": 16, "init": {"name": "zeros"}, "optimizer": {"name": "adagrad", "lr": 1}}
        self._ask("PUT", "/tables/table", msgpack.packb(definition))
        self._steps, self._sure[TABLE], self._sent[TABLE] = [], [0] * WRITERS, [0] * WRITERS

    def _settle(self):
        """A write that got no answer has happened or not by now. Sent again, it must have happened once."""
        self._sure[UPLOAD] = self._check(UPLOAD)
        self._sent[UPLOAD] = list(self._sure[UPLOAD])
        for kind in [*GROUPS, TABLE]:
            self.figures["unanswered writes that held"] += sum(self._check(kind)) - sum(self._sure[kind])
        self.figures["unanswered writes, sent again"] += len(self._unanswered)
        for write in list(self._unanswered):
            self._count(*write)
        for kind in [*GROUPS, TABLE]:
            assert self._check(kind) == self._sent[kind]
        assert not check(self._server.store).faults
        if sum(self._sure[TABLE]) > MOST_STEPS:
            self._ask("DELETE", "/tables/table", None)
            self._create_table()

    def _put(self, name, array):
        np.save(file := io.BytesIO(), array)
        self._ask("PUT", f"/tensors/{name}", file.getvalue(), NPY)

    def _get(self, name):
        return np.load(io.BytesIO(self._ask("GET", f"/tensors/{name}", None, NPY)))

    def _ask(self, method, path, body, media=MSGPACK, key=None):
        """On a new connection, which any worker may take, and with no second try."""
        connection = http.client.HTTPConnection("127.0.0.1", self._server.port, timeout=120)
        try:
            headers = {"content-type": media, "accept": media} | ({"idempotency-key": str(key)} if key else {})
            connection.request(method, path, body, headers)
            response = connection.getresponse()
            content = response.read()
        except (ConnectionError, http.client.HTTPException) as error:
            raise NoAnswer from error
        finally:
            connection.close()
        assert response.status in (200, 204), content
        return content


def _signal(pids, number):
    for pid in pids:
        os.kill(pid, number)


def _names(kind):
    return [f"{kind}-{number}" for number in range(len(GROUPS[kind]) if kind in GROUPS else WRITERS)]


def _increment(group, writer):
    rows, names = np.arange(writer, len(_ZEROS), WRITERS), _names(group)
    inputs = {name: {"ref": name} for name in names}
    inputs |= {"rows": packed(rows), "ones": packed(_ZEROS[rows] + 1)}
    inputs["mask"] = packed((np.arange(len(_ZEROS))[:, None] % WRITERS == writer).astype(np.int32))
    ways = {"rows": ("scatter_add", ["rows", "ones"]), "whole": ("add", ["mask"])}
    nodes = [
        {"name": f"new-{name}", "op": {"name": ways[way][0]}, "inputs": [name, *ways[way][1]]}
        for name, way in zip(names, GROUPS[group], strict=True)
    ]
    outputs = [node["name"] for node in nodes]
    return msgpack.packb({"inputs": inputs, "nodes": nodes, "outputs": outputs, "into": names, "backend": "numpy"})


def _step(writer, serial):
    keys = np.append((serial * WRITERS + writer) * NEW_KEYS + np.arange(NEW_KEYS), ~writer)
    return msgpack.packb({"keys": packed(keys), "grads": packed(np.full((len(keys), 16), -1, np.float32))})


def _counts(tensors):
    return [_only_value([tensor[writer::WRITERS] for tensor in tensors]) for writer in range(WRITERS)]


def _only_value(array):
    values = np.unique(array).tolist()
    assert len(values) == 1, f"a write is torn: it left {values}"
    return values[0]
