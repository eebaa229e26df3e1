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
    """An `.npy` file that is being written to the store's staging folder.

    Make it from the file's first `npy.LONGEST_HEADER` bytes or more, `add` the rest, `finish`, and publish `staged`.
    Any thread may `close` it at any time: that waits for the step under way, whose descriptors others would reuse.
    """

    def __init__(self, store: Store, name: str, start: memoryview, length: int | None, deadline: Deadline) -> None:
        self._stepping = threading.Lock()
        self._layout = layout = npy.read_layout(start)
        self.spec = layout.spec
        self._size, self._received = bytes_of(self.spec) or 0, 0
        if length is not None and length != layout.offset + self._size:
            raise self._wrong_length(length - layout.offset)
        header = tensor_file.header(name, self.spec)
        with ExitStack() as stack, reporting_a_full_disk():
            self.staged = stack.enter_context(closing(store.stage(TENSOR, name, len(header) + self._size, deadline)))
            self.staged.write(header)
            # Data that is not as we store it waits in a file with no name, which even a crash does not leave behind.
            plain = layout.dtype.isnative and layout.dtype.kind != "b" and not layout.fortran_order
            self._raw = None if plain else stack.enter_context(tempfile.TemporaryFile(dir=self.staged.path.parent))
            if self._raw is not None:  # a failure's traceback may keep the file mapped, and so its space in use
                stack.callback(self._raw.truncate, 0)
            self.add(start[layout.offset :])
            self._files = stack.pop_all()

    def add(self, data: memoryview) -> None:
        if self._received + len(data) > self._size:
            raise self._wrong_length("more")
        with self._stepping, reporting_a_full_disk():
            if self._raw is None:
                self.staged.write(data)
            else:
                write_at(self._raw.fileno(), data, self._received)
        self._received += len(data)

    def finish(self) -> None:
        if self._received < self._size:
            raise self._wrong_length(self._received)
        with self._stepping:
            if self._raw is not None and self._size:
                self._convert(self._raw)
            self.staged.finish()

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
            self.staged.write(dtypes.bytes_in(np.asarray(block)))

    def _wrong_length(self, found: object) -> Malformed:
        return Malformed(f"the .npy file's header promises {self._size} bytes of data, but the body has {found}")
