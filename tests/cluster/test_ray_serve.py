import subprocess
import sys
from pathlib import Path

import pytest

from tests.cluster.network import on_loopback, why_not_on_loopback

HERE = Path(__file__).parent


def test_two_nodes():
    """Ray listens on every address, and dials others. So its tests run in a network that has only loopback."""
    pytest.importorskip("ray")
    if reason := why_not_on_loopback():
        pytest.skip(f"cannot make a network namespace: {reason}")
    command = on_loopback(sys.executable, "-m", "pytest", "-v", "--tb=short", HERE / "two_nodes.py")
    assert subprocess.run(command, timeout=1200).returncode == 0


def test_a_missing_extra_is_named():
    program = "import sys; sys.modules['ray'] = None; import opwire_app.ray_serve"
    failed = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert "Ray Serve needs the [ray] extra" in failed.stderr.splitlines()[-1]
