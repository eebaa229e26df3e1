"""Parquet files, read and written by pyarrow a part at a time."""

from typing import Any, BinaryIO

import numpy as np

from opwire_app.cli.files.options import ReadOptions, bad_cell
from opwire_ops.core.dtypes import Array
from opwire_ops.core.errors import DtypeMismatch, InvalidArgument, missing_extra

_BATCH_ROWS = 1 << 14  # of one column, that are decoded at a time
_ROW_GROUP_CELLS = 1 << 24


def read(file: BinaryIO, options: ReadOptions) -> Array:
    """The columns in their common dtype, as a vector if there is one and otherwise as a matrix."""
    arrow = _import_arrow()
    try:
        source = arrow.parquet.ParquetFile(file, buffer_size=1 << 16, pre_buffer=False)
        schema = source.schema_arrow
        names, index = schema.names, (schema.pandas_metadata or {}).get("index_columns", [])
        columns = options.choose_columns(names, [position for position, name in enumerate(names) if name in index])
        kinds = [schema.field(column).type for column in columns]
        for column, kind in zip(columns, kinds, strict=True):
            if not (arrow.types.is_integer(kind) or arrow.types.is_floating(kind) or arrow.types.is_boolean(kind)):
                raise bad_cell(1, column, names, f"the column holds {kind}, not numbers; pick others with --columns")
        dtype = np.result_type(*(kind.to_pandas_dtype() for kind in kinds))
        table = np.zeros((source.metadata.num_rows, len(columns)), dtype, order="F")
        for column, target in zip(columns, table.T, strict=True):
            start = 0
            for batch in source.iter_batches(_BATCH_ROWS, columns=[names[column]], use_threads=False):
                if fault := _copy_column(batch[names[column]], target[start : start + len(batch)]):
                    raise bad_cell(start + fault[0] + 1, column, names, fault[1])
                start += len(batch)
            if start != len(target):
                raise bad_cell(start + 1, column, names, "the column ends early, so the file is damaged")
    except (arrow.ArrowException, KeyError) as error:  # KeyError: two columns have one name
        raise InvalidArgument(str(error).splitlines()[0]) from None
    return table if len(columns) > 1 else table[:, 0]


def _copy_column(cells: Any, target: Array) -> tuple[int, str] | None:
    """Copy the cells. Return the position and the fault of the first that `target` cannot hold, if there is one."""
    if cells.null_count:
        return cells.is_null().to_pylist().index(True), "the cell is empty"
    target[:] = values = cells.to_numpy(zero_copy_only=False)
    if values.dtype.kind in "iu" and target.dtype == np.float64:
        for row in np.flatnonzero(np.abs(target) >= 2**53).tolist():
            if int(values[row]) != int(target[row]):
                return row, f"{values[row]} would be rounded, since the table needs floats; pick columns with --columns"
    return None


def write(file: BinaryIO, array: Array, _name: str) -> None:
    """Write columns named 0, 1 and so on, as pandas would."""
    if array.dtype.name == "bfloat16":
        raise DtypeMismatch("Parquet cannot hold bfloat16; use safetensors, or cast it to float32")
    arrow = _import_arrow()
    schema = arrow.schema((str(column), arrow.from_numpy_dtype(array.dtype)) for column in range(array.shape[1]))
    rows = _ROW_GROUP_CELLS // array.shape[1] + 1
    with arrow.parquet.ParquetWriter(file, schema) as writer:
        for start in range(0, len(array), rows):
            writer.write_table(arrow.table(list(array[start : start + rows].T), schema=schema))


def _import_arrow() -> Any:
    try:
        import pyarrow.parquet
    except ImportError:
        raise missing_extra("Parquet", "parquet") from None
    return pyarrow
