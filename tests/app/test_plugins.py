"""A user's ops, from the page that shows how to write one."""

import os
import signal
import subprocess

import httpx
import pytest

from tests.app.test_workers import workers_of
from tests.support.servers import COMMAND, Server, environment, eventually, free_port
from tests.test_docs import ROOT, blocks

(SOURCE,) = blocks(ROOT / "docs" / "plugins.md", "python")


def with_path(folder):
    return {"PYTHONPATH": os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")]))}


def install(folder, module, source):
    """What pip leaves of a package with an entry point."""
    (folder / f"{module}.py").write_text(source)
    (info := folder / f"{module}-1.0.dist-info").mkdir()
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {module}\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(f"[opwire.ops]\n{module} = {module}\n")


@pytest.mark.slow
def test_installed_and_named_plugins_are_served_by_each_of_two_workers(tmp_path):
    install(tmp_path, "my_ops", SOURCE)
    for name in ("thrice", "softmax"):  # the second is a built-in op's
        (tmp_path / f"{name}_op.py").write_text(
            SOURCE.replace("twice", name).replace("Twice", name.title()).replace("2 *", "3 *")
        )
    flags = "--workers", 2, "--plugin", "thrice_op", "--plugin", "softmax_op"
    with Server(*flags, until="live", **with_path(tmp_path)) as server:

        def data(path, body):
            reply = httpx.post(server.url + path, json=body, verify=False, timeout=60)  # on a new connection
            return reply.raise_for_status().json()["outputs"][0]["data"]

        eventually(lambda: server.log.count("startup complete") == 2)
        for frozen in workers_of(server):
            os.kill(frozen, signal.SIGSTOP)
            assert data("/ops/twice", {"x": [1, 2]}) == [2, 4]
            assert data("/exec", {"op": {"name": "thrice"}, "inputs": [[1]]}) == [3]
            assert data("/ops/softmax", {"x": [1]}) == [3]
            assert data("/ops/opwire.softmax", {"x": [5, 5]}) == [0.5, 0.5]
            os.kill(frozen, signal.SIGCONT)
        assert server.http.get("/openapi.json").json()["paths"]["/ops/twice"]["post"]["summary"] == "Two times x."
        assert server.http.get("/v2/models/twice").json()["inputs"][0]["name"] == "x"
    run = [COMMAND, "run", "twice", "[4]"]
    assert '"data":[8]' in subprocess.check_output(run, env=environment(**with_path(tmp_path)), text=True)


@pytest.mark.parametrize(("source", "cause"), [("1 / 0", "ZeroDivisionError"), (None, "No module named")])
def test_a_plugin_that_fails_to_load_stops_the_start_with_one_line(tmp_path, source, cause):
    if source:
        (tmp_path / "broken.py").write_text(source)
    command, variables = [COMMAND, "serve", "--port", str(free_port())], environment(OPWIRE_PLUGINS="json, broken")
    run = subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True, timeout=120)
    (line,) = run.stderr.splitlines()
    assert (run.returncode, "the plugin 'broken' failed to load" in line, cause in line) == (1, True, True)
