"""The short forms of the dense benchmarks, which check each result against PyTorch's before they time it."""

import pytest

pytest.importorskip("torch")

from benchmarks import dense


@pytest.mark.parametrize("jobs", [dense.MAIN, dense.MORE], ids=["main", "more"])
def test_the_dense_jobs_give_what_pytorch_gives(jobs, capsys):
    dense.compare(jobs, rounds=1, height=60)
    assert capsys.readouterr().out.count("x |\n") == len(jobs)
