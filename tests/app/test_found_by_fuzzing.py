"""What the fuzzers in tools/fuzz have found."""

import io

import numpy as np
import pytest

from tests.support.servers import refusal


@pytest.mark.parametrize("version", [(1, 1), (2, 1), (3, 255)])
def test_an_npy_version_that_numpy_does_not_know_is_refused(server, version):
    np.lib.format.write_array(file := io.BytesIO(), np.arange(3), (version[0], 0))
    body = np.lib.format.magic(*version) + file.getvalue()[8:]
    response = server.http.put("/tensors/fuzzed", content=body, headers={"content-type": "application/octet-stream"})
    assert refusal(response) == (400, "malformed")
