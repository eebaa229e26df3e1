import os
import subprocess
import sys
from pathlib import Path

import pytest

import opwire
from tests.cluster.network import on_loopback, why_not_on_loopback
from tests.support.servers import environment

HERE = Path(__file__).parent


@pytest.mark.parametrize("file", ["two_nodes.py", "three_shards.py"])
def test_a_cluster(file):
    """Ray listens on every address, and dials others. So its tests run in a network that has only loopback."""
    pytest.importorskip("ray")
    if reason := why_not_on_loopback():
        pytest.skip(f"cannot make a network namespace: {reason}")
    command = on_loopback(sys.executable, "-m", "pytest", "-v", "--tb=short", HERE / file)
    assert subprocess.run(command, timeout=1200).returncode == 0


def complaint_of_importing(modules):
    program = f"import json, sys; sys.modules.update({modules}); import opwire_app.ray_serve"
    failed = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert failed.returncode == 1
    return failed.stderr.splitlines()


def test_without_ray_one_line_names_the_extra():
    (line,) = complaint_of_importing("ray=None")
    assert line.startswith("opwire: Ray Serve needs the [ray] extra")


def test_a_ray_that_was_installed_without_the_server_is_told_of_the_extra():
    assert "Ray Serve needs the [ray] extra" in complaint_of_importing("ray=json, numba=None")[-1]  # any module will do


@pytest.fixture
def replica_settings(monkeypatch, tmp_path):
    pytest.importorskip("ray")
    from opwire_app.ray_serve import replica_settings

    monkeypatch.setattr(os, "environ", environment(OPWIRE_STORE=str(tmp_path)))
    return replica_settings


@pytest.mark.parametrize(("cpus", "threads"), [(0.5, 1), (4.0, 4)])
def test_threads_follow_the_cpus(replica_settings, cpus, threads):
    assert replica_settings(cpus).kernel_threads == threads


def test_given_settings_win_but_for_workers(replica_settings):
    os.environ.update(OPWIRE_THREADS="3", OPWIRE_MAX_MEMORY_BYTES="1MiB", OPWIRE_WORKERS="4")
    settings = replica_settings(1)
    assert (settings.kernel_threads, settings.max_memory_bytes, settings.workers) == (3, 2**20, 1)


def test_a_node_without_the_store_is_refused(replica_settings, tmp_path):
    os.environ["OPWIRE_STORE"] = str(tmp_path / "unmounted")
    with pytest.raises(opwire.InvalidArgument, match="not a folder on this node"):
        replica_settings(1)
