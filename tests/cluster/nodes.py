"""A Ray cluster of two nodes, that serves the shipped configs."""

import os
import subprocess
import sys
import tempfile
from contextlib import contextmanager, suppress
from itertools import cycle
from pathlib import Path
from typing import NamedTuple

import httpx
import yaml

from tests.cluster.network import is_on_loopback
from tests.support.servers import eventually

CONFIGS = Path(__file__).parents[2] / "deploy"
SERVE = Path(sys.executable).with_name("serve")
URL = "http://127.0.0.1:8000"  # the network is ours alone, so every port is free
DIRECT_URL = "http://127.0.0.1:8001"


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


def replica_processes(deployment="opwire"):
    found = set()
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if (folder / "cmdline").read_bytes().startswith(f"ray::ServeReplica:opwire:{deployment}".encode()):
                found.add(int(folder.name))
    return found


def is_ready():
    return httpx.get(f"{URL}/health/ready", timeout=30).is_success


@contextmanager
def two_nodes(cpus, **variables):
    """Gives the cluster's address and its folder. Its nodes have these `variables`, and the label `volume`: a or b."""
    assert is_on_loopback(), "Ray listens on every address, and dials others"
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        os.environ.update(
            variables, RAY_TMPDIR=folder, RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0", RAY_USAGE_STATS_ENABLED="0"
        )
        from ray.cluster_utils import Cluster  # it reads those as it is imported

        cluster = Cluster(enable_token_auth=False)  # or it would write a token into the user's home
        try:
            for volume in "ab":
                labels = {"volume": volume}
                cluster.add_node(num_cpus=cpus, labels=labels, object_store_memory=2**29, include_dashboard=False)
            yield Nodes(cluster.address, Path(folder))
        finally:
            cluster.shutdown()


class Nodes(NamedTuple):
    """A running cluster, and a folder that goes with it."""

    address: str
    folder: Path

    @property
    def logs(self):
        return self.folder / "ray" / "session_latest" / "logs"

    @contextmanager
    def editing(self, name):
        """Gives the application of a shipped config to change, and then starts that with `serve run`."""
        config = yaml.safe_load((CONFIGS / name).read_text())
        config["proxy_location"] = "HeadOnly"  # the nodes share their ports
        yield config["applications"][0]
        (self.folder / name).write_text(yaml.safe_dump(config))
        command = [SERVE, "run", "--non-blocking", "--address", self.address, name]
        subprocess.run(command, cwd=self.folder, check=True, timeout=300)

    def start_shards(self, folders):
        """The shards take turns between the nodes."""
        with self.editing("ray-shards.yaml") as application:
            shards = application["args"]["shards"][: len(folders)]
            for shard, folder, volume in zip(shards, folders, cycle("ab")):
                shard["folder"] = str(folder)
                shard["ray_actor_options"]["label_selector"] = {"volume": volume}
            application["args"] |= {"shards": shards, "scratch": str(self.folder / "scratch")}


@contextmanager
def deployed(store, autoscaling, **variables):
    """Serves replicas of one store at URL, with one CPU on each node, and gives the folder of Ray's logs."""
    with two_nodes(1, **variables) as nodes:
        with nodes.editing("ray-serve.yaml") as application:
            application["runtime_env"]["env_vars"]["OPWIRE_STORE"] = str(store)
            application["deployments"][0]["autoscaling_config"] |= autoscaling
        wait_for(is_ready)
        wait_for(lambda: started(nodes.logs) >= autoscaling["min_replicas"])
        yield nodes.logs
