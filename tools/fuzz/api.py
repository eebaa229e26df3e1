"""Fuzz a server of our own with schemathesis, from its OpenAPI document.

Run from the repository's root: python -m tools.fuzz.api --max-time 300
Its flags are those of `schemathesis run`. A 5xx other than 503, 504 and 507 is a finding, as is a hang, or a reply that
the document does not describe.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.support.servers import Server

_SETTINGS = """
request-timeout = 30
continue-on-failure = true
suppress-health-check = ["all"]

[checks]
enabled = false
not_a_server_error = { enabled = true, expected-statuses = ["2xx", "3xx", "4xx", 503, 504, 507] }
status_code_conformance.enabled = true
content_type_conformance.enabled = true
response_schema_conformance.enabled = true

[[operations]]
include-path-regex = "^/(graphs|tables)/[{]name[}]/"
parameters.name = "kept"
"""
_KEPT = {  # to be run, since the document's own example is soon deleted
    "inputs": {"table": [1.0, 2.0, 3.0], "ids": {"dtype": "int64", "shape": [None]}},
    "nodes": [{"name": "rows", "op": {"name": "gather"}, "inputs": ["table", "ids"]}],
    "outputs": ["rows"],
}
_KEPT_TABLE = {"dim": 2, "optimizer": {"name": "adagrad", "lr": 0.1}}

if __name__ == "__main__":
    limits = "--max-memory-bytes", "16MiB", "--max-store-bytes", "16MiB", "--timeout", "5"
    with tempfile.TemporaryDirectory() as folder, Server(*limits) as server:
        server.http.put("/graphs/kept", json=_KEPT).raise_for_status()
        server.http.put("/tables/kept", json=_KEPT_TABLE).raise_for_status()
        Path(folder, "schemathesis.toml").write_text(_SETTINGS)
        command = [Path(sys.executable).with_name("schemathesis"), "run", f"{server.url}/openapi.json", *sys.argv[1:]]
        hooks = {"SCHEMATHESIS_HOOKS": str(Path(__file__).with_name("api_hooks.py"))}
        status = subprocess.run(command, cwd=folder, env=os.environ | hooks, check=False).returncode
        if crashes := server.log.partition("Traceback")[2]:
            print(f"The server's log has a traceback{crashes[:10_000]}")
        sys.exit(status or bool(crashes))
