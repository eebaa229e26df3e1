import subprocess
import sys

import numpy as np
import pytest

from opwire_ops.kernels.jit import Out, kernel
from tests.support.servers import environment

PROGRAM = "import opwire; print(opwire.run(opwire.MergeAddOp([1.5], [2]), backend='numba'))"


def run_program(**variables):
    command = [sys.executable, "-c", PROGRAM]
    return subprocess.run(command, env=environment(**variables), capture_output=True, text=True, check=True).stdout


@pytest.mark.slow
def test_a_cache_that_cannot_be_written_is_no_failure(tmp_path):
    (tmp_path / "file").touch()
    only_there = {"NUMBA_CACHE_LOCATOR_CLASSES": "UserProvidedCacheLocator"}
    assert run_program(NUMBA_CACHE_DIR=str(tmp_path / "file" / "cache"), **only_there) == "[3.5]\n"


@pytest.mark.slow
def test_the_cache_is_used_and_a_damaged_one_is_no_failure(tmp_path):
    assert "data saved" in run_program(NUMBA_CACHE_DIR=str(tmp_path), NUMBA_DEBUG_CACHE="1")
    assert "data loaded" in run_program(NUMBA_CACHE_DIR=str(tmp_path), NUMBA_DEBUG_CACHE="1")
    for file in tmp_path.rglob("*.nbc"):
        file.write_bytes(file.read_bytes()[:100])
    assert run_program(NUMBA_CACHE_DIR=str(tmp_path)) == "[3.5]\n"


def test_a_strided_array_is_refused_even_once_its_dtype_is_compiled():
    @kernel
    def fill(out: Out):
        out[:] = 1

    fill(np.zeros(2))
    with pytest.raises(TypeError, match="contiguous"):
        fill(np.zeros(4)[::2])
