"""Build the container image with buildah, and use it as an operator would. Linux only; it needs no container engine.

Run as root from the repository's root: python -m tools.check_image [arguments for `buildah build`]

Each container is the image's files, read-only, with its user, variables and entry point, as process 1 in a network
that has only loopback.
"""

import json
import os
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import httpx
import numpy as np
import pytest
import trustme

import opwire
from tests.cluster.network import on_loopback

IMAGE = "opwire-check"
MIB = 2**20


class Image:
    """Its files at `root`, mounted as `docker run --read-only --volume data:/data --memory 2g --cpus 1` would."""

    def __init__(self, root: Path, scratch: Path) -> None:
        self.root, self.data = root, scratch / "data"
        self.config = json.loads(buildah("inspect", "--type", "image", IMAGE))["Docker"]["config"]
        subprocess.run(["cp", "-a", root / "data", self.data], check=True)  # a new volume takes the image's owner
        limits = scratch / "cgroup"  # only the files that tell of the limits: nothing enforces them
        limits.mkdir()
        (limits / "memory.max").write_text(str(2048 * MIB))
        (limits / "cpu.max").write_text("100000 100000")
        mount("--bind", "-o", "ro", root, root)
        mount("--rbind", "/dev", root / "dev")
        mount("--bind", self.data, root / "data")
        mount("-t", "tmpfs", "sys", root / "sys")
        mount("--bind", "--mkdir", limits, root / "sys/fs/cgroup")

    def command(self, words: list[str], variables: dict[str, str]) -> list[str]:
        assignments = [*self.config["Env"], *(f"{name}={value}" for name, value in variables.items())]
        namespaces = ["unshare", "--pid", "--fork", "--kill-child", f"--mount-proc={self.root}/proc"]
        chroot = ["chroot", f"--userspec={self.config['User']}", str(self.root)]
        return [*namespaces, *chroot, "/usr/bin/env", "-i", *assignments, *words]

    def run(self, *words: str, **variables: str) -> subprocess.CompletedProcess[str]:
        return subprocess.run(self.command(list(words), variables), capture_output=True, text=True, timeout=60)

    def is_healthy(self, **variables: str) -> bool:
        return self.run(*self.config["Healthcheck"]["Test"][1:], **variables).returncode == 0

    @contextmanager
    def serving(self, **variables: str) -> Iterator[None]:
        """From healthy to a SIGTERM, which must end it with status 0."""
        assert not self.is_healthy(**variables)
        mount("-t", "tmpfs", "-o", "size=64m,noexec", "shm", self.root / "dev/shm")  # a new one for each container
        start = time.monotonic()
        with subprocess.Popen(self.command(self.config["Entrypoint"] + self.config["Cmd"], variables)) as container:
            try:
                while not self.is_healthy(**variables):
                    assert container.poll() is None, "the container stopped"
                    assert time.monotonic() < start + 300, "the container does not become healthy"
                    time.sleep(0.2)
                print(f"Healthy after {time.monotonic() - start:.1f} s.", flush=True)
                yield
                process_one = Path(f"/proc/{container.pid}/task/{container.pid}/children").read_text()
                os.kill(int(process_one), signal.SIGTERM)
                assert container.wait(60) == 0
            finally:
                container.kill()

    def kernels_in(self, folder: str) -> dict[str, bytes]:
        return {path.name: path.read_bytes() for path in (self.root / folder).rglob("*.nbc")}


def check(image: Image) -> None:
    assert image.run("id", "-u").stdout.strip() not in ("", "0")
    assert "Read-only file system" in image.run("touch", "/tmp/file").stderr
    cpus = image.run("python3", "-c", "from opwire_app.settings import Settings; print(Settings().kernel_threads)")
    assert cpus.stdout.strip() == "1", cpus
    random = np.random.default_rng(0)
    table, ids = random.standard_normal((1000, 64), np.float32), random.integers(1000, size=50)

    with image.serving(), opwire.Client("http://127.0.0.1:8000") as client:
        assert image.kernels_in("dev/shm") == image.kernels_in("opt/opwire/kernels") != {}  # none was compiled again
        stored = client.put("table", table)
        client.run(opwire.ScatterAdd(stored, ids[:1], np.ones((1, 64), np.float32)), into=stored)
        table[ids[0]] += 1
        with pytest.raises(opwire.TooLarge, match=f"limit of {1024 * MIB} "):  # half of the cgroup's memory
            client.run(opwire.ScatterNd([[0]], [1.0], shape=(2048 * MIB,)))

    authority = trustme.CA()
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(image.data / ".tls.pem")
    variables = {"OPWIRE_WORKERS": "2", "OPWIRE_PORT": "8443", "OPWIRE_TLS_CERT": "/data/.tls.pem", "OPWIRE_TOKEN": "t"}
    url = "https://127.0.0.1:8443"
    authority.configure_trust(tls := httpx.create_ssl_context())
    with image.serving(**variables), opwire.Client(url, token="t", verify=tls) as client:
        np.testing.assert_array_equal(client.run(opwire.Gather(opwire.Stored("table"), ids)), table[ids])
        assert httpx.get(f"{url}/metrics", verify=tls).status_code == 401
        metrics = httpx.get(f"{url}/metrics", verify=tls, headers={"authorization": "Bearer t"})
        assert 'opwire_requests_total{code="ok",op="gather"} 1.0' in metrics.text, metrics.text
    print("The image passes.")


def buildah(*words: str) -> str:
    command = [*shlex.split(os.environ.get("BUILDAH", "buildah")), *words]
    return subprocess.check_output(command, text=True).strip()


def mount(*words: str | Path) -> None:
    subprocess.run(["mount", *words], check=True)


def main() -> None:
    if root := os.environ.get("IMAGE_ROOT"):
        with tempfile.TemporaryDirectory() as scratch:
            check(Image(Path(root), Path(scratch)))
        return
    buildah("build", "--format", "docker", "--isolation", "chroot", "--tag", IMAGE, *sys.argv[1:], ".")
    container = buildah("from", "--pull-never", IMAGE)
    try:
        again = on_loopback("unshare", "--mount", sys.executable, "-m", "tools.check_image")
        status = subprocess.call(again, env=os.environ | {"IMAGE_ROOT": buildah("mount", container)})
    finally:
        buildah("rm", container)
    sys.exit(status)


if __name__ == "__main__":
    main()
