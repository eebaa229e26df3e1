"""Fuzz a server of our own with schemathesis, from its OpenAPI document.

Run from the repository's root: python -m tools.fuzz.api --max-time 300
Its flags are those of `schemathesis run`. A 5xx other than 503, 504 and 507 is a finding, as is a hang, or a reply that
the document does not describe.
"""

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
"""

if __name__ == "__main__":
    limits = "--max-memory-bytes", "16MiB", "--max-store-bytes", "16MiB", "--timeout", "5"
    with tempfile.TemporaryDirectory() as folder, Server(*limits) as server:
        Path(folder, "schemathesis.toml").write_text(_SETTINGS)
        command = [Path(sys.executable).with_name("schemathesis"), "run", f"{server.url}/openapi.json", *sys.argv[1:]]
        status = subprocess.run(command, cwd=folder, check=False).returncode
        if crashes := server.log.partition("Traceback")[2]:
            print(f"The server's log has a traceback{crashes[:10_000]}")
        sys.exit(status or bool(crashes))
