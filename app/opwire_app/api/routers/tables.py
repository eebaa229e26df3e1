"""Embedding tables."""

from collections.abc import AsyncIterator
from functools import partial
from typing import Annotated, Any

from fastapi import Depends, Path, Request, Response

from opwire_app.api.dependencies import Body, CurrentJob
from opwire_app.api.media import reply_format
from opwire_app.api.responses import PiecesResponse, respond
from opwire_app.api.routing import Router
from opwire_app.api.schemas import tables as schemas
from opwire_app.service.jobs import Job
from opwire_app.service.tables import Export, Fields, Tables, export_block_rows
from opwire_ops.core.dtypes import Array
from opwire_ops.core.names import check_stored_name
from opwire_ops.tables.choices import number
from opwire_ops.wire.tables import frame_list, write_arrays
from opwire_ops.wire.writing import JSON, Piece, json_bound

_TABLE = {"dim": 2, "init": {"name": "normal", "std": 0.05}, "optimizer": {"name": "adagrad", "lr": 0.1}}
_KEYS = {"keys": [7, "9007199254740993"]}
_ROWS = [[1.0, 2.0], [3.0, 4.0]]
_OPTIONAL_BODY = {"requestBody": {"required": False}}
_JSON_COST = 8  # of writing one byte


async def _name(name: Annotated[str, Path(examples=["items"])]) -> str:
    return check_stored_name(name)


async def _tables(request: Request) -> Tables:
    tables: Tables = request.app.state.tables
    return tables


async def _writing_job(job: CurrentJob) -> Job:
    job.require_write()
    return job


class _OptionalBody(Body):
    """A body that need not be sent."""

    async def __call__(self, request: Request) -> Any:
        return None if request.state.opwire.body_is_read else await super().__call__(request)


Name = Annotated[str, Depends(_name)]
CurrentTables = Annotated[Tables, Depends(_tables)]
WritingJob = Annotated[Job, Depends(_writing_job)]
KeysBody = Annotated[schemas.KeysRequest, Depends(Body(schemas.KeysRequest, _KEYS))]
NoBody = Annotated[None, Depends(_OptionalBody(schemas.NoArguments, {}))]

router = Router(prefix="/tables", tags=["tables"])


@router.put("/{name}", response_model=schemas.TableSummary)
async def create_table(
    job: CurrentJob,
    name: Name,
    tables: CurrentTables,
    body: Annotated[schemas.TableRequest, Depends(Body(schemas.TableRequest, _TABLE))],
) -> Fields:
    """Creates an empty table."""
    return await tables.create(job, name, body.definition(), bool(body.exist_ok))


@router.get("/{name}", response_model=schemas.TableSummary)
async def get_table(job: CurrentJob, name: Name, tables: CurrentTables) -> Fields:
    """Gives a table's definition and its size."""
    return await tables.describe(job, name)


@router.delete("/{name}", status_code=204, response_class=Response)
async def delete_table(job: CurrentJob, name: Name, tables: CurrentTables) -> None:
    """Deletes a table."""
    await tables.delete(job, name)


@router.get("", response_model=schemas.TableListing)
async def list_tables(job: CurrentJob, tables: CurrentTables) -> Fields:
    """Lists the tables."""
    return {"tables": await tables.listing(job)}


@router.post("/{name}/lookup", response_model=schemas.TableRows)
async def look_up_rows(
    request: Request, job: CurrentJob, name: Name, tables: CurrentTables, body: KeysBody
) -> Response:
    """Gives each key's row. A key that has none gives its initial row, and nothing is written."""
    return await _answer(request, job, rows=await tables.lookup(job, name, body.keys))


@router.post("/{name}/pool", response_model=schemas.TableRows)
async def pool_rows(
    request: Request,
    job: CurrentJob,
    name: Name,
    tables: CurrentTables,
    body: Annotated[schemas.PoolRequest, Depends(Body(schemas.PoolRequest, _KEYS | {"offsets": [0]}))],
) -> Response:
    """Gives one row for each bag of keys, as torch's `embedding_bag` does. An empty bag gives zeros."""
    job.lease.reserve(size := body.checked_bytes(), "the bags")
    bags = await job.run_or_inline(body.bags, size)
    return await _answer(request, job, rows=await tables.pool(job, name, bags))


@router.post("/{name}/search", response_model=schemas.BestRows)
async def search_table(
    request: Request,
    job: CurrentJob,
    name: Name,
    tables: CurrentTables,
    body: Annotated[schemas.SearchRequest, Depends(Body(schemas.SearchRequest, {"queries": _ROWS, "k": 5}))],
) -> Response:
    """Gives the best rows for each query, exactly. Ties go to the lower key."""
    job.lease.reserve(size := 8 * body.queries.size, "the queries as float64")
    queries = await job.run_or_inline(body.checked, size)
    matches, dtype = await tables.search(job, name, queries)
    keys, scores = await job.run_or_inline(partial(queries.results, matches, dtype), 4 * matches.keys.size)
    return await _answer(request, job, keys=keys, scores=scores)


@router.post("/{name}/contains", response_model=schemas.KeysFound)
async def find_keys(request: Request, job: CurrentJob, name: Name, tables: CurrentTables, body: KeysBody) -> Response:
    """Says whether each key has a row."""
    return await _answer(request, job, found=await tables.contains(job, name, body.keys))


@router.post("/{name}/size", response_model=schemas.TableSize, openapi_extra=_OPTIONAL_BODY)
async def count_rows(job: CurrentJob, name: Name, tables: CurrentTables, _: NoBody) -> Fields:
    """Gives the number of rows."""
    return await tables.describe(job, name)


async def _export(job: CurrentJob, name: Name, tables: CurrentTables) -> AsyncIterator[Export]:
    async with tables.export(job, name) as export:
        yield export


@router.post("/{name}/export", response_model=schemas.TableExport, openapi_extra=_OPTIONAL_BODY)
async def export_table(
    request: Request, job: CurrentJob, _: NoBody, export: Annotated[Export, Depends(_export)]
) -> Response:
    """Streams every key and its row as of one moment, in the order of the keys."""
    media, definition, step = reply_format(request).media, export.definition, export_block_rows(export.definition)
    fields = {"size": export.size, "dim": definition.dim, "dtype": definition.dtype}
    frame = frame_list(fields, "blocks", -(-export.size // step), media)
    if media == JSON:
        job.lease.reserve(2 * 27 * (definition.dim + 1) * min(step, export.size), "a block as JSON")

    async def pieces() -> AsyncIterator[Piece]:
        yield frame.head
        separator = b""
        async for keys, rows in export.blocks():
            for piece in separator, *await _written(job, {"keys": keys, "rows": rows}, media):
                yield piece
            separator = frame.separator
        yield frame.tail

    length = None
    if request.scope["http_version"] == "1.0":  # it has no chunks, so the body is written once just to measure it
        length = sum([len(piece) async for piece in pieces()])
    return PiecesResponse(pieces(), media, length)


@router.post("/{name}/step", response_model=schemas.RowsAdded)
async def step_table(
    job: WritingJob,
    name: Name,
    tables: CurrentTables,
    body: Annotated[schemas.StepRequest, Depends(Body(schemas.StepRequest, _KEYS | {"grads": _ROWS}))],
) -> Fields:
    """Takes one step of the table's optimizer."""
    return await tables.step(job, name, body.keys, body.grads, None if body.lr is None else number("lr", body.lr, 0))


@router.post("/{name}/upsert", response_model=schemas.RowsAdded)
async def upsert_rows(
    job: WritingJob,
    name: Name,
    tables: CurrentTables,
    body: Annotated[schemas.UpsertRequest, Depends(Body(schemas.UpsertRequest, _KEYS | {"rows": _ROWS}))],
) -> Fields:
    """Sets the keys' rows. A key that has a row already keeps its optimizer state."""
    return await tables.upsert(job, name, body.keys, body.rows)


@router.post("/{name}/remove", response_model=schemas.RowsRemoved)
async def remove_rows(job: WritingJob, name: Name, tables: CurrentTables, body: KeysBody) -> Fields:
    """Removes the keys' rows, with their optimizer state."""
    return await tables.remove(job, name, body.keys)


@router.post("/{name}/evict", response_model=schemas.RowsRemoved)
async def evict_rows(
    job: WritingJob,
    name: Name,
    tables: CurrentTables,
    body: Annotated[schemas.EvictRequest, Depends(Body(schemas.EvictRequest, {"idle_seconds": 86_400}))],
) -> Fields:
    """Removes the rows that have not been written for a while."""
    return await tables.evict(job, name, number("idle_seconds", body.idle_seconds, 0))


async def _answer(request: Request, job: Job, **arrays: Array) -> Response:
    if (media := reply_format(request).media) == JSON:
        job.lease.reserve(sum(map(json_bound, arrays.values())), "the reply as JSON (msgpack needs none)")
    return respond(await _written(job, arrays, media), media)


async def _written(job: Job, arrays: dict[str, Array], media: str) -> list[Piece]:
    cost = _JSON_COST * sum(map(json_bound, arrays.values())) if media == JSON else 0
    return await job.run_or_inline(partial(write_arrays, arrays, media), cost)
