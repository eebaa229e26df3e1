"""The two clients: the same calls, with and without `await`."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Generic, Self, TypeVar

import httpx

from opwire import _backups, _calls
from opwire._backups import Folder
from opwire._calls import Call, Into, Name, NamedInto
from opwire._decoding import Entry
from opwire._endpoint import Endpoint, Verify
from opwire._methods import awaited, sends
from opwire._sessions import AsyncSession, Session
from opwire._tables import AsyncTable, Table
from opwire_ops.core.dtypes import Array
from opwire_ops.core.spec import Spec
from opwire_ops.graph.feeds import Feeds
from opwire_ops.graph.tensors import Stored, Tensor
from opwire_ops.runtime.planning import Backend, check_backend
from opwire_ops.runtime.results import Wanted
from opwire_ops.tables.definition import Definition
from opwire_ops.tables.initializers import Initializer, Normal
from opwire_ops.tables.optimizers import SGD, Optimizer

AnyTable = TypeVar("AnyTable", bound=Table | AsyncTable)


class _ClientMethods(Generic[AnyTable]):
    """The methods that the two clients share."""

    _backend: str
    _table: Callable[[Entry], AnyTable]

    @sends
    def run(
        self,
        ops: Wanted,
        *,
        feeds: Feeds | None = None,
        out: Any = None,
        into: Into = None,
        backend: Backend | None = None,
    ) -> Call[Any]:
        """Runs an op, or a list of ops, in one request. An input that several ops share is sent once.

        Args:
            ops: An op, or a list of ops.
            feeds: Data or a `Stored` for each placeholder.
            out: An array to write the result to, or a list with an array or None for each output.
            into: A name to store the result under, or a list with a name or None for each. All are stored or none.
            backend: The backend for this call, in place of the client's.

        Returns:
            For each op a writable array, or a tuple if it has several outputs. A stored output is a `Stored`.

        Raises:
            OpwireError: The inputs do not fit the op, as in `ShapeMismatch`, `DtypeMismatch` or `IndexOutOfRange`.
        """
        return _calls.run(ops, feeds, out, into, backend or self._backend)

    @sends
    def infer(self, ops: Wanted, *, feeds: Feeds | None = None) -> Call[list[Spec]]:
        """Returns a `Spec` for each output of `ops`, given any `feeds`. It computes nothing, and raises as `run`."""
        return _calls.infer(ops, feeds)

    @sends
    def ops(self) -> Call[list[dict[str, Any]]]:
        """Returns the schema of each op that the server has."""
        return _calls.listing("ops")

    @sends
    def put(self, name: Name, data: Any) -> Call[Stored]:
        """Stores `data` under `name`, in place of any tensor there, and returns a `Stored` that stands for it.

        The data is anything that `np.asarray` takes. It is streamed, so it may be a large memory map.
        Raises `StorageFull` if the store has no room for it.
        """
        return _calls.put(name, data)

    @sends
    def get(self, name: Name) -> Call[Array]:
        """Returns a writable copy of the stored tensor `name`. Raises `NotFound` if there is none."""
        return _calls.get(name)

    @sends
    def delete(self, name: Name) -> Call[None]:
        """Removes the stored tensor `name`. Raises `NotFound` if there is none."""
        return _calls.delete(name)

    @sends
    def tensors(self) -> Call[list[dict[str, Any]]]:
        """Returns each stored tensor's `name`, `dtype`, `shape` and `bytes`, or `name` and `error` if it is damaged."""
        return _calls.listing("tensors")

    @sends
    def put_graph(self, name: str, outputs: Mapping[str, Tensor], *, into: NamedInto = None) -> Call[dict[str, Any]]:
        """Saves a graph whose inputs are its placeholders, and returns its entry in `graphs()`.

        Args:
            name: The name to save it under, in place of any graph there.
            outputs: An op for each output's name.
            into: The outputs that every run stores, as for `run_graph`.

        Raises:
            InvalidArgument: A name is not allowed, or an output is not one tensor.
        """
        return _calls.put_graph(name, outputs, into)

    @sends
    def run_graph(
        self, name: str, feeds: Feeds | None = None, *, into: NamedInto = None, backend: Backend | None = None
    ) -> Call[dict[str, Any]]:
        """Runs a saved graph, and returns an array or a `Stored` for each output's name.

        Args:
            name: The saved graph's name.
            feeds: Data or a `Stored` for each of its inputs.
            into: As for `run`, or a mapping from outputs' names to the names to store them under.
            backend: The backend for this call, in place of the client's.

        Raises:
            NotFound: The graph, or a stored tensor that it reads, does not exist.
        """
        return _calls.run_graph(name, feeds, into, backend or self._backend)

    @sends
    def graphs(self) -> Call[list[dict[str, Any]]]:
        """Returns each saved graph's `name`, `inputs` and `outputs`, or its `name` and `error` if it is damaged."""
        return _calls.listing("graphs")

    @sends
    def delete_graph(self, name: str) -> Call[None]:
        """Removes the saved graph `name`, but not its stored tensors. Raises `NotFound` if there is none."""
        return _calls.delete_graph(name)

    @sends
    def create_table(
        self,
        name: str,
        dim: int,
        *,
        dtype: Any = "float32",
        init: Initializer | None = None,
        optimizer: Optimizer | None = None,
        exist_ok: bool = False,
    ) -> Call[AnyTable]:
        """Creates an embedding table that has no rows yet, and returns it.

        Args:
            name: The table's name.
            dim: The length of a row.
            dtype: float32, float64, float16 or bfloat16.
            init: What a key reads as until it is written. The default is `Normal()`.
            optimizer: What `step` applies. The default is `SGD()`.
            exist_ok: Whether to return a table that exists, if it was created with the same arguments.

        Raises:
            AlreadyExists: There is a table of this name.
        """
        definition = Definition(
            dim, dtype, Normal() if init is None else init, SGD() if optimizer is None else optimizer
        )
        return _calls.create_table(name, definition, exist_ok, self._table)

    @sends
    def table(self, name: str) -> Call[AnyTable]:
        """Returns the table `name`. Raises `NotFound` if there is none."""
        return _calls.table(name, self._table)

    @sends
    def tables(self) -> Call[list[dict[str, Any]]]:
        """Returns each table's `name`, definition, `size`, `steps` and `bytes`, or a damaged one's `error`."""
        return _calls.listing("tables")

    @sends
    def delete_table(self, name: str | Table | AsyncTable) -> Call[None]:
        """Removes the table `name` with all its rows. Raises `NotFound` if there is none."""
        return _calls.delete_table(name.name if isinstance(name, Table | AsyncTable) else name)

    @sends
    def backup(self, folder: Folder, *, prefix: str = "") -> Call[dict[str, list[str]]]:
        """Copies the store as of one moment, and returns the names of the copy's `tensors`, `graphs` and `tables`.

        Args:
            folder: A new or empty directory on this machine. The copy appears there only when it is whole.
            prefix: Only what has a name that starts with this is copied.

        Raises:
            InvalidArgument: The folder is not empty, or cannot be written.
            NotFound: No name starts with `prefix`.
        """
        return _backups.backup(folder, prefix)

    @sends
    def restore(self, folder: Folder, *, prefix: str = "") -> Call[dict[str, list[str]]]:
        """Puts a backup into the server in one transaction, and returns names as `backup` does.

        Args:
            folder: A backup on this machine. What it holds replaces what has the same names, and the rest stays.
            prefix: Only what has a name that starts with this is restored.

        Raises:
            InvalidArgument: The backup is damaged, or has nothing to restore. Nothing was changed.
        """
        return _backups.restore(folder, prefix)


class Client(_ClientMethods[Table]):
    """Runs ops on a server. It may be shared between threads, used after a fork, copied and pickled.

    Every method raises the server's error as an `OpwireError`, or `ConnectionFailed` if no server answers in time.

    Args:
        url: The server's address. The default is $OPWIRE_URL, or http://127.0.0.1:8000.
        token: The server's read or write token. The default is $OPWIRE_TOKEN.
        timeout: The seconds that a call may take, retries included. A streamed call goes on while bytes move.
        backend: The default backend of `run` and `run_graph`.
        verify: Whom to trust for an https URL: a CA file's path, an `ssl.SSLContext`, or a bool.
        transport: An httpx transport, for tests or a Unix socket. TLS and proxies are then up to it.

    Raises:
        InvalidArgument: An argument, or the environment's proxy, cannot be used.
    """

    def __init__(
        self,
        url: str | None = None,
        *,
        token: str | None = None,
        timeout: float | None = 120.0,
        backend: Backend = "auto",
        verify: Verify = True,
        transport: httpx.BaseTransport | None = None,
    ) -> None:
        self._backend = check_backend(backend)
        self._session = Session(Endpoint(url, token, timeout, verify, transport))
        self._table = partial(Table, self._session)

    def close(self) -> None:
        """Closes the client's connections. A later call opens a new one."""
        self._session.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


@awaited
class AsyncClient(_ClientMethods[AsyncTable]):
    """`Client` for asyncio, with the same arguments, results and errors. Any event loop may use it."""

    def __init__(
        self,
        url: str | None = None,
        *,
        token: str | None = None,
        timeout: float | None = 120.0,
        backend: Backend = "auto",
        verify: Verify = True,
        transport: httpx.AsyncBaseTransport | None = None,
    ) -> None:
        self._backend = check_backend(backend)
        self._session = AsyncSession(Endpoint(url, token, timeout, verify, transport))
        self._table = partial(AsyncTable, self._session)

    async def aclose(self) -> None:
        """See `Client.close`. It has both names, for `contextlib.aclosing`."""
        await self._session.aclose()

    close = aclose

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()
