"""An `.npy` file on its way to becoming a stored tensor, in a bounded amount of memory."""

import tempfile
import threading
from contextlib import ExitStack, closing
from typing import IO

import numpy as np

from opwire_ops.core import dtypes
from opwire_ops.core.deadline import Deadline
from opwire_ops.core.errors import Malformed
from opwire_ops.core.spec import bytes_of, concrete
from opwire_ops.store import tensor_file
from opwire_ops.store.disk import reporting_a_full_disk, write_at
from opwire_ops.store.layout import TENSOR
from opwire_ops.store.store import Store
from opwire_ops.wire import npy

BLOCK = 2**22  # bytes that are converted at one time


class Upload:
    """Give it the file's first bytes, up to `npy.LONGEST_HEADER` at least; `add` the rest, `finish`, and `publish`.

    Any thread may `close` it at any time: that waits for the step under way, whose descriptors others would reuse.
    """

    def __init__(self, store: Store, name: str, start: memoryview, length: int | None, deadline: Deadline) -> None:
        self._store, self._name, self._stepping = store, name, threading.Lock()
        self._layout = layout = npy.read_layout(start)
        self.spec = layout.spec
        self._size, self._received = bytes_of(self.spec) or 0, 0
        if length is not None and length != layout.offset + self._size:
            raise self._wrong_length(length - layout.offset)
        header = tensor_file.header(name, self.spec)
        with ExitStack() as stack, reporting_a_full_disk():
            self._staged = stack.enter_context(closing(store.stage(TENSOR, name, len(header) + self._size, deadline)))
            self._staged.write(header)
            # Data that is not as we store it waits in a file with no name, which even a crash does not leave behind.
            plain = layout.dtype.isnative and layout.dtype.kind != "b" and not layout.fortran_order
            self._raw = None if plain else stack.enter_context(tempfile.TemporaryFile(dir=self._staged.path.parent))
            self.add(start[layout.offset :])
            self._files = stack.pop_all()

    def add(self, data: memoryview) -> None:
        if self._received + len(data) > self._size:
            raise self._wrong_length("more")
        with self._stepping, reporting_a_full_disk():
            if self._raw is None:
                self._staged.write(data)
            else:
                write_at(self._raw.fileno(), data, self._received)
        self._received += len(data)

    def finish(self) -> None:
        if self._received < self._size:
            raise self._wrong_length(self._received)
        with self._stepping:
            if self._raw is not None and self._size:
                with self._raw:
                    self._convert(self._raw)
            self._staged.finish()

    def publish(self, deadline: Deadline) -> None:
        with self._stepping:
            self._store.publish(TENSOR, self._name, self._staged, deadline)

    def close(self) -> None:
        with self._stepping:
            self._files.close()

    def _convert(self, file: IO[bytes]) -> None:
        layout, dtype = self._layout, dtypes.NUMPY[self.spec.dtype]
        written_as = np.uint8 if dtype.kind == "b" else layout.dtype  # so that any byte but 0 becomes 1
        raw = np.memmap(file, written_as, "r", 0, concrete(self.spec.shape), "F" if layout.fortran_order else "C")
        blocks = np.nditer(
            raw,
            ["external_loop", "buffered"],
            op_dtypes=[dtype],
            order="C",
            casting="unsafe",
            buffersize=BLOCK // dtype.itemsize,
        )
        for block in blocks:
            self._staged.write(dtypes.bytes_in(np.asarray(block)))

    def _wrong_length(self, found: object) -> Malformed:
        return Malformed(f"the .npy file's header promises {self._size} bytes of data, but the body has {found}")
