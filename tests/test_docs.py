"""The code in the README and the docs, run against a real server."""

import doctest
import os
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.servers import COMMAND, Server, environment

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "examples" / "README.md", *sorted(ROOT.glob("docs/*.md"))]
FAMILY_PAGES = sorted(ROOT.glob("docs/ops/*.md"))


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def pages_with(language):
    pages = [page for page in PAGES if blocks(page, language)]
    return pytest.mark.parametrize("page", pages, ids=[str(page.relative_to(ROOT)) for page in pages])


@pages_with("pycon")
def test_python(page, server, thread_count):
    text = "\n".join(blocks(page, "pycon")).replace("http://127.0.0.1:8000", server.url)
    results = doctest.DocTestRunner().run(doctest.DocTestParser().get_doctest(text, {}, page.name, None, 0))
    assert results.attempted
    assert not results.failed


@pages_with("console")
def test_commands(page, server, tmp_path):
    if not shutil.which("curl"):
        pytest.skip("curl is not installed")
    text = "".join(blocks(page, "console")).replace("http://127.0.0.1:8000", server.url)
    variables = environment(PATH=f"{Path(COMMAND).parent}{os.pathsep}{os.environ['PATH']}")
    commands = re.findall(r"^\$ (.*\n(?: .*\n)*)((?:[^$].*\n)*)", text, re.MULTILINE)
    assert commands
    for command, expected in commands:
        printed = subprocess.check_output(command, shell=True, cwd=tmp_path, env=variables, text=True)
        assert printed.strip() == expected.strip()


@pages_with("js")
def test_javascript_prints_what_its_comments_say(page, server):
    if not shutil.which("node"):
        pytest.skip("Node.js is not installed")
    for source in blocks(page, "js"):
        program = source.replace("http://127.0.0.1:8000", server.url)
        printed = subprocess.check_output(["node", "--input-type=module"], input=program, text=True)
        assert printed.splitlines() == re.findall(r"// (.*)", source) != []


@pages_with("sh")
def test_make_targets_exist(page):
    for line in "".join(blocks(page, "sh")).splitlines():
        program, target = line.split()[:2]
        assert program == "make"
        subprocess.run(["make", "--dry-run", target], cwd=ROOT, check=True, capture_output=True)


@pytest.mark.parametrize("page", PAGES + FAMILY_PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text()):
        headings = re.findall(r"^#+ (.*)", (page.parent / path if path else page).read_text(), re.MULTILINE)
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", x.lower()).replace(" ", "-") for x in headings]


def test_the_generated_parts_are_current():
    pages = runpy.run_path(f"{ROOT}/tools/write_docs.py")["pages"]()
    assert set(FAMILY_PAGES) <= pages.keys(), "remove the page of a family that has no ops"
    for path, text in pages.items():
        assert path.read_text() == text, "run `make docs`"


def test_the_readme_lists_every_page():
    assert all(f"({page.relative_to(ROOT)})" in PAGES[0].read_text() for page in PAGES[1:])


@pytest.mark.slow
def test_the_guide_adds_an_op_with_one_file(tmp_path):
    (source,) = blocks(ROOT / "docs" / "architecture.md", "python")
    shutil.copytree(ROOT / "ops", tmp_path, dirs_exist_ok=True, ignore=shutil.ignore_patterns("__pycache__"))
    (tmp_path / "opwire_ops" / "catalog" / "softshrink.py").write_text(source)
    with Server(until="live", PYTHONPATH=str(tmp_path)) as server:
        assert server.ask("/ops/softshrink", {"x": [-3, 1], "margin": 2})["outputs"][0]["data"] == [-1, 0]
        assert "/ops/softshrink" in server.http.get("/openapi.json").json()["paths"]
    generic = ["tests/ops/catalog/test_every_op.py", "tests/ops/autodiff/test_gradients.py"]
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "-k", "softshrink", *generic]
    run = subprocess.run(command, cwd=ROOT, env=environment(PYTHONPATH=str(tmp_path)), capture_output=True, text=True)
    assert run.returncode == 0, run.stdout
