"""Measure how the time and memory of reading a table grow with its rows.

Run from the repository's root: python -m benchmarks.files
Each read is the one that `opwire put` does, in a fresh process. Its memory is the rise in resident memory (Linux only).
"""

import multiprocessing
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.timing import print_heading, print_row
from opwire_app.cli.files import read_file
from opwire_app.cli.files.options import ReadOptions

LENGTHS, WIDTH, ROUNDS = (100_000, 1_000_000), 8, 3
WARM_UP_ROWS = 10


def table(length: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal((length, WIDTH))


def save(path: Path, length: int) -> None:
    import pyarrow.csv
    import pyarrow.parquet

    columns = pyarrow.table({f"x{number}": column for number, column in enumerate(table(length).T)})
    (pyarrow.csv.write_csv if path.suffix == ".csv" else pyarrow.parquet.write_table)(columns, path)


def resident_bytes(field: str) -> int:
    return 1024 * int(Path("/proc/self/status").read_text().split(f"{field}:")[1].split()[0])


def measure(path: Path, warm_up: Path, length: int) -> tuple[float, float]:
    """The seconds that one read takes, and its peak memory as a multiple of the tensor's."""
    read_file(str(warm_up), ReadOptions())  # loads the library, which costs the same for any file
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before, start = resident_bytes("VmRSS"), time.perf_counter()
    (tensor,) = read_file(str(path), ReadOptions())[1].values()
    seconds, growth = time.perf_counter() - start, resident_bytes("VmHWM") - before
    array = getattr(tensor, "values", tensor)
    assert np.array_equal(array, table(length))
    return seconds, growth / array.nbytes


if __name__ == "__main__":
    print_heading(f"float64, {WIDTH} columns", *(f"{length:,} rows" for length in LENGTHS), "ratio of times")
    with (
        tempfile.TemporaryDirectory() as folder,
        multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool,
    ):
        for suffix in (".csv", ".parquet"):
            save(warm_up := Path(folder, f"small{suffix}"), WARM_UP_ROWS)
            times, cells = [], []
            for length in LENGTHS:
                save(path := Path(folder, f"table{suffix}"), length)
                seconds, memory = zip(
                    *(pool.apply(measure, (path, warm_up, length)) for _ in range(ROUNDS)), strict=True
                )
                times.append(statistics.median(seconds))
                cells.append(f"{times[-1]:.3g} s, {max(memory):.2f}x its memory")
            print_row(suffix, *cells, f"{times[1] / times[0]:.1f}x")
