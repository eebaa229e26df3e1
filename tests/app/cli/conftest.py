import sys
import uuid

import pytest

from opwire_app import cli
from tests.app.cli.running import Refused


@pytest.fixture
def command(server, tmp_path, monkeypatch, capsys):
    """Runs in this process, for speed. Returns what was printed, or raises the one line of complaint."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OPWIRE_URL", server.url)
    monkeypatch.delenv("OPWIRE_STORE", raising=False)

    def run(*words):
        monkeypatch.setattr(sys, "argv", ["opwire", *words])
        with pytest.raises(SystemExit) as exited:
            cli.main()
        printed = capsys.readouterr()
        assert not printed.err
        if complaint := exited.value.code:
            assert len(complaint.splitlines()) == 1
            raise Refused(complaint, printed.out)
        return printed.out

    return run


@pytest.fixture
def name():
    return f"t.{uuid.uuid4().hex}"
