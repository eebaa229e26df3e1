"""Users' ops: their names, and loading the modules that define them."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import opwire as ow
from opwire.plugin import Dims, Number, Op
from opwire_ops.graph.plugins import load_plugins
from tests.support.servers import environment

TWICE = """
from opwire_ops.fields import Number
from opwire_ops.op import Op

class {0}(Op, name="{1}"):
    x: Number
    def _infer(self, x): return [x]
    def _compute(self, x): return [2 * x]
"""

NAME_IS_THE_USERS = """
import numpy as np
import opwire as ow
import {module}

assert ow.run(ow.build("sigmoid", [3])) == ow.run(ow.build({module}.Sigmoid.op_hash, [3])) == 6
x = np.zeros(())
slope = ow.grad(ow.Softplus(x), x)  # which uses the built-in sigmoid
assert slope.y.descriptor["name"] == "opwire.sigmoid"
assert ow.run(slope) == ow.run(ow.build("opwire.sigmoid", [x])) == 0.5
"""


@pytest.mark.parametrize("module", ["mine", "opwire_ops.catalog.mine"])
def test_a_users_op_keeps_a_name_that_a_built_in_op_has(tmp_path, module):
    source = Path(__file__).parents[3] / "ops"
    shutil.copytree(source, tmp_path, dirs_exist_ok=True, ignore=shutil.ignore_patterns("__pycache__"))
    (tmp_path / f"{module.replace('.', '/')}.py").write_text(TWICE.format("Sigmoid", "sigmoid"))
    command = [sys.executable, "-c", NAME_IS_THE_USERS.format(module=module)]
    run = subprocess.run(command, cwd=tmp_path, env=environment(), capture_output=True, text=True)
    assert run.returncode == 0, run.stderr


RELEASED_CUMSUM = """
import numpy as np

from opwire_ops import catalog as ops
from opwire_ops.fields import IArg, Number
from opwire_ops.op import Op

class Cumsum(Op, name="cumsum", onnx=["CumSum"], tensorflow=["Cumsum"]):
    x: Number
    axis: IArg = 0
    def _infer(self, x): return [x]
    def _compute(self, x): return [np.cumsum(x, self.axis)]
    def _vjp(self, seed): return {"x": ops.ReduceSum(seed, self.axis, keep_dims=True) - Cumsum(seed, self.axis) + seed}
"""

BOTH_CUMSUMS_WORK = """
import numpy as np
import opwire as ow

x = np.array([[1.0, 2], [3, 4]])
mine, built_in = ow.build("cumsum", [x], i_args=[1]), ow.build("opwire.cumsum", [x], i_args=[1, 0])
assert (type(mine), type(built_in)) == (ow.Cumsum, ow.CumSum)
assert (mine.descriptor["name"], built_in.descriptor["name"]) == ("cumsum", "opwire.cumsum")
assert (ow.run(mine).tolist(), ow.run(built_in).tolist()) == ([[1, 3], [3, 7]], [[0, 1], [3, 6]])
assert ow.run(ow.grad(mine, x)).tolist() == [[2, 1], [2, 1]]
assert ow.run(ow.grad(ow.CumProd(x, 1), x)).tolist() == [[3, 1], [5, 3]]  # which uses the built-in one
"""


def test_a_cumsum_written_for_the_first_release_works_beside_the_built_in_one(tmp_path):
    source = Path(__file__).parents[3] / "ops"
    shutil.copytree(source, tmp_path, dirs_exist_ok=True, ignore=shutil.ignore_patterns("__pycache__"))
    (tmp_path / "opwire_ops" / "catalog" / "cumsum.py").write_text(RELEASED_CUMSUM)
    command = [sys.executable, "-c", BOTH_CUMSUMS_WORK]
    run = subprocess.run(command, cwd=tmp_path, env=environment(), capture_output=True, text=True)
    assert run.returncode == 0, run.stderr


def test_named_modules_and_entry_points_are_loaded_once(own_registry, tmp_path, monkeypatch):
    (tmp_path / "named_ops.py").write_text(TWICE.format("Named", "Named"))
    (tmp_path / "installed_ops.py").write_text(TWICE.format("Installed", "installed"))
    (info := tmp_path / "installed_ops-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: installed-ops\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[opwire.ops]\nmine = installed_ops\n")
    monkeypatch.syspath_prepend(tmp_path)
    load_plugins(["named_ops"])
    load_plugins(["named_ops"])
    assert ow.run(ow.build("named", [ow.build("installed", [1])])) == 4
    assert ow.build("named", [1]).schema["family"] == "named_ops"


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        ("raise ValueError('two\\nlines')", "ValueError: two lines"),
        ("import no_such_module", "ModuleNotFoundError: No module named 'no_such_module'"),
        (TWICE.format("A", "twice") + TWICE.format("B", "twice"), "TypeError: B takes 'twice', which is A's"),
    ],
    ids=["raises", "imports", "repeats"],
)
def test_a_plugin_that_fails_gives_one_line(own_registry, tmp_path, monkeypatch, source, reason):
    (tmp_path / "broken_ops.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(ow.InvalidArgument, match=f"^the plugin 'broken_ops' failed to load: {reason}$"):
        load_plugins(["broken_ops"])


def test_a_field_wins_over_a_member_of_tensor(own_registry, monkeypatch):
    monkeypatch.setattr(ow.Tensor, "shape", property(lambda _: "the member"), raising=False)

    class Resize(Op, name="a_resize"):
        x: Number
        shape: Dims

    assert (Resize(1, [2]).shape, ow.Neg(1).shape) == ([2], "the member")
    with pytest.raises(ow.InvalidArgument, match="shape is missing"):
        Resize(1)
