"""Requests a second, as the load generator wrk counts them."""

import json
import re
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

CONNECTIONS = 16


class Post(NamedTuple):
    url: str
    headers: dict[str, str]
    body: bytes


def requests_a_second(post: Post, seconds: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        body, script = Path(folder, "body"), Path(folder, "post.lua")
        body.write_bytes(post.body)
        script.write_text(f'wrk.method = "POST"\nwrk.body = io.open({json.dumps(str(body))}, "rb"):read("*a")\n')
        headers = [f"--header={name}: {value}" for name, value in post.headers.items()]
        command = ["wrk", "-t1", f"-c{CONNECTIONS}", f"-d{seconds}s", f"--script={script}", *headers, post.url]
        report = subprocess.check_output(command, text=True)
    rate = re.search(r"Requests/sec: *([0-9.]+)", report)
    if not rate or "Non-2xx" in report or "Socket errors" in report:
        raise RuntimeError(f"some requests failed:\n{report}")
    return float(rate[1])
