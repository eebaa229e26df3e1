"""What each op is compared with. Each family lists its `REFERENCES` in a file of tests/ops/catalog/references/."""

import importlib
import zlib
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from pathlib import Path

import numpy as np
import pytest

from opwire_ops.graph import registry


class Call:
    """The arguments of one call, which the op's class and its reference function both get."""

    def __init__(self, *args, **kwargs):
        self.args, self.kwargs = args, kwargs

    def of(self, function, change=lambda array: array):
        """The result of `function`, with `change` applied to each array."""

        def changed(value):
            if isinstance(value, list):
                return list(map(changed, value))
            return change(value) if isinstance(value, np.ndarray) else value

        return function(*map(changed, self.args), **{name: changed(value) for name, value in self.kwargs.items()})


@dataclass(frozen=True)
class Reference:
    """An op, a function that we did not write which gives the same, and the inputs on which to compare them."""

    op: type
    function: Callable | None = None  # returns an array, or a tuple or list of them
    samples: Callable | None = None  # yields small calls at which the op is smooth, given a random generator
    _: KW_ONLY
    edges: Sequence[Call] = ()  # calls at zeros, ties and bounds
    torch: Callable | None = None  # as `function`, on torch tensors, with the module `torch` as its first argument
    rtol: float = 1e-13
    atol: float = 0
    rounds_once: bool = True  # a narrow float result is the float64 one, rounded
    twice: bool = True  # its gradient has a gradient
    jumps: bool = False  # its examples have equal values, where a small step would change the result's shape
    constant: Sequence[str] = ()  # float inputs that have no gradient
    known: Sequence[str] = ()  # inputs that inference needs whole, because they set a rank
    sized_by_data: bool = False  # inference cannot tell every size of the result
    refuses_empty: bool = False  # its examples do not work with any tensor made empty or scalar
    dtypes: Sequence[str] | None = None  # the only ones in which its examples work, if fewer than its fields take

    def calls(self):
        """New arrays each time, with the same values."""
        calls = list(self.samples(np.random.default_rng(zlib.crc32(self.op.op_name.encode()))))
        assert len(calls) > 1, "give several samples, of different shapes"
        return calls

    def variables(self, instance):
        """The arrays of the op that have a gradient."""
        return [
            x.tensor
            for x in instance._operands
            if x.role.shared or x.role.carries_gradient
            if x.label.partition("[")[0] not in self.constant and not isinstance(x.tensor, int | float | list)
            if np.dtype(x.tensor.dtype).kind == "f"
        ]


def elementwise(*ranges, **arguments):
    """Samples of several ranks that broadcast together, with one `(low, high)` for each input."""

    def samples(random):
        for shapes in [(), ()], [(7,), (7,)], [(2, 1, 3), (4, 1)], [(3,), (2, 3)], [(0, 2), (2,)]:
            pairs = enumerate(ranges)
            yield Call(*(random.uniform(*bounds, shapes[at % 2]) for at, bounds in pairs), **arguments)

    return samples


def along_axes(low=-3, high=3):
    """Samples for a reduction that takes `x`, `axes` and `keep_dims`."""

    def samples(random):
        for shape, axes in ((), ()), ((5,), ()), ((3, 4), (1,)), ((2, 3, 2), (0, -1)), ((2, 1, 3), ()):
            yield from (Call(random.uniform(low, high, shape), axes=axes, keep_dims=keep) for keep in (False, True))

    return samples


def at(*inputs, **arguments):
    """A call on float64 arrays of these values."""
    return Call(*(np.array(values, np.float64) for values in inputs), **arguments)


def _declared():
    for path in sorted((Path(__file__).parents[1] / "ops" / "catalog" / "references").glob("*.py")):
        yield from importlib.import_module(f"tests.ops.catalog.references.{path.stem}").REFERENCES


_BY_OP = {reference.op: reference for reference in _declared()}


def reference_of(op):
    return _BY_OP.get(op) or Reference(op)


def each_reference(wanted=lambda reference: True):
    """Parametrizes a test by `reference`, over the ops that have a function to be compared with."""
    references = [each for each in map(reference_of, registry.all_ops()) if each.function and wanted(each)]
    return pytest.mark.parametrize("reference", references, ids=lambda reference: reference.op.op_name)
