import runpy
from pathlib import Path


def test_the_lists_of_supported_nodes_are_current():
    tool = runpy.run_path(Path(__file__).parents[3] / "tools" / "write_importing_tables.py")
    assert tool["PAGE"].read_text() == tool["page"](), "run `make docs`"
