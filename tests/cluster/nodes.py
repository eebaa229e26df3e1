"""A Ray cluster of two nodes with one CPU each, that serves the shipped config."""

import os
import subprocess
import sys
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import yaml

from tests.cluster.network import is_on_loopback
from tests.support.servers import eventually

CONFIG = Path(__file__).parents[2] / "deploy" / "ray-serve.yaml"
SERVE = Path(sys.executable).with_name("serve")
URL = "http://127.0.0.1:8000"  # the network is ours alone, so every port is free


def wait_for(condition):
    """A cluster is slow to change, and may not answer meanwhile."""

    def holds():
        with suppress(httpx.TransportError):
            return condition()

    eventually(holds, seconds=300, pause=0.2)


def replica_logs(logs):
    return [path.read_text() for path in logs.glob("serve/replica_opwire*.log")]


def started(logs):
    return sum("Finished initializing replica" in text for text in replica_logs(logs))


def replica_processes():
    found = set()
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if (folder / "cmdline").read_bytes().startswith(b"ray::ServeReplica:opwire"):
                found.add(int(folder.name))
    return found


@contextmanager
def deployed(store, autoscaling, **variables):
    """Serves at URL, and gives the folder of Ray's logs. `variables` are the nodes' own."""
    assert is_on_loopback(), "Ray listens on every address, and dials others"
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        config = yaml.safe_load(CONFIG.read_text())
        config["proxy_location"] = "HeadOnly"  # the nodes share their ports
        (application,) = config["applications"]
        application["runtime_env"]["env_vars"]["OPWIRE_STORE"] = str(store)
        application["deployments"][0]["autoscaling_config"] |= autoscaling
        Path(folder, CONFIG.name).write_text(yaml.safe_dump(config))
        os.environ.update(
            variables, RAY_TMPDIR=folder, RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0", RAY_USAGE_STATS_ENABLED="0"
        )
        from ray.cluster_utils import Cluster  # it reads those as it is imported

        cluster = Cluster(enable_token_auth=False)  # or it would write a token into the user's home
        try:
            for _ in range(2):
                cluster.add_node(num_cpus=1, object_store_memory=2**29, include_dashboard=False)
            command = [SERVE, "run", "--non-blocking", "--address", cluster.address, CONFIG.name]
            subprocess.run(command, cwd=folder, check=True, timeout=300)
            logs = Path(folder, "ray", "session_latest", "logs")
            wait_for(lambda: httpx.get(f"{URL}/health/live", timeout=30).is_success)
            wait_for(lambda: started(logs) >= autoscaling["min_replicas"])
            yield logs
        finally:
            cluster.shutdown()
