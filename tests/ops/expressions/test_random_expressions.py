"""Random expressions of operators, subscripts and methods give NumPy's dtype, shape and values."""

import operator
from collections import Counter
from functools import partial

import numpy as np
import pytest

import opwire as ow
from opwire_ops.core.spec import could_agree

DTYPES = ["bool", "int8", "uint8", "int32", "int64", "float32", "float64"]
COMPARISONS = [operator.lt, operator.le, operator.gt, operator.ge]
BITWISE = [operator.and_, operator.or_, operator.xor]
ARITHMETIC = [operator.add, operator.sub, operator.mul, operator.truediv, operator.floordiv, operator.mod]


def pick(random, choices):
    return choices[random.integers(len(choices))]


def values(random, shape, dtype):
    if dtype == "bool":
        return np.asarray(random.random(shape) < 0.5)
    whole = random.integers(-100, 100, shape)
    return np.asarray(whole / 8 if np.dtype(dtype).kind == "f" else whole).astype(dtype)


# Each of these draws one step for the array `x`. A step is a function of an array or a tensor, and of `lift`, which
# may turn another operand into a tensor.


def binary(random, x):
    kind = x.dtype.kind
    function = pick(random, COMPARISONS + (BITWISE if kind != "f" else []) + (ARITHMETIC if kind != "b" else []))
    shape = [pick(random, [size, 1]) for size in x.shape[random.integers(x.ndim + 1) :]]
    other = values(random, shape, x.dtype)
    number, reflected = values(random, (), x.dtype).item() if random.random() < 0.3 else None, random.random() < 0.5

    def step(x, lift):
        y = lift(other) if number is None else number
        return function(y, x) if reflected else function(x, y)

    return step


def unary(random, x):
    numeric = [operator.neg, abs, lambda x: x**2, lambda x: x**3, lambda x: 2 ** (x % 5)]
    function = pick(random, {"b": [operator.invert], "f": numeric}.get(x.dtype.kind, [*numeric, operator.invert]))
    return lambda x, _: function(x)


def reduction(random, x):
    name = pick(random, ["sum", "mean", "max", "min", "argmax", "argmin"] if x.size else ["sum"])
    axes = [int(axis - pick(random, [0, x.ndim])) for axis in random.permutation(x.ndim)]
    several = [] if name.startswith("arg") else [tuple(axes[: random.integers(x.ndim + 1)])]
    axis, keepdims = pick(random, [None, *axes[:2], *several]), bool(random.integers(2))
    return lambda x, _: getattr(x, name)(axis, keepdims=keepdims)


def layout(random, x):
    sizes = [*map(int, random.permutation(x.shape)), 1]
    if x.size and random.random() < 0.5:
        sizes[random.integers(len(sizes))] = -1
    dtype = pick(random, DTYPES if x.dtype.kind != "f" else ["bool", "float32", "float64"])
    steps = [lambda x: x.T, lambda x: x.reshape(sizes), lambda x: x.reshape(*sizes), lambda x: x.astype(dtype)]
    function = pick(random, steps)
    return lambda x, _: function(x)


def subscript(random, x):
    def bound():
        return pick(random, [None, None, int(random.integers(-6, 7))])

    def item(size):
        if size and random.random() < 0.35:
            return int(random.integers(-size, size))
        return pick(random, [slice(None), slice(bound(), bound(), pick(random, [None, 2, -1, -1, -3]))])

    def array_for(sizes):
        if len(sizes) == 1 and sizes[0] and random.random() < 0.7:
            return random.integers(-sizes[0], sizes[0], pick(random, [(), (2,), (3,), (1, 2), (0,)]))
        return np.asarray(random.random(sizes) < 0.7)

    items = list(map(item, x.shape))
    if random.random() < 0.7:
        start = random.integers(x.ndim + 1)
        end = start + pick(random, [0, 1, 1, 1, 1, 2])
        items[start:end] = [array_for(x.shape[start:end])]
    # An ellipsis, or the end of the index, stands for a run of items that has no array.
    start, end = sorted(random.integers(len(items) + 1, size=2))
    if not any(isinstance(each, np.ndarray) for each in items[start:end]):
        items[start:end] = pick(random, [[...], []]) if end == len(items) else [...]
    for _ in range(pick(random, [0, 0, 1, 2])):
        items.insert(random.integers(len(items) + 1), None)
    return lambda x, lift: x[tuple(lift(each) if isinstance(each, np.ndarray) else each for each in items)]


def check_expression(random, leaf, run, counts):
    """Grow one expression. NumPy takes each step from our result for the step before, so rounding cannot build up."""
    array = values(random, random.choice([1, 2, 3, 4, 5], pick(random, [0, 1, 2, 3, 3, 4, 4])), pick(random, DTYPES))
    tensor = leaf(array)
    for _ in range(4):
        draw = pick(random, [binary, binary, unary, reduction, layout, subscript, subscript, subscript])
        step = draw(random, array)
        with np.errstate(all="ignore"):
            expected = np.asarray(step(array, np.asarray))
        tensor = step(tensor, lambda other: pick(random, [leaf, np.asarray])(other))
        array = run(tensor)
        tolerance = 1e-5 if array.dtype == np.float32 else 1e-13
        if array.dtype.kind == "f":
            np.testing.assert_allclose(array, expected, tolerance, strict=True)
        else:
            np.testing.assert_array_equal(array, expected, strict=True)
        if tensor.ndim is not None:
            assert (tensor.dtype, tensor.ndim) == (array.dtype.name, array.ndim)
            assert could_agree(tensor.shape, array.shape)
        counts[draw.__name__] += array.size > 0


@pytest.mark.parametrize("seed", range(4))
def test_on_placeholders_with_open_dimensions(seed):
    random, counts, feeds = np.random.default_rng(seed), Counter(), {}

    def leaf(array):
        feeds[name := f"x{len(feeds)}"] = array
        return ow.Placeholder(name, array.dtype, [pick(random, [size, None]) for size in array.shape])

    for _ in range(150):
        feeds.clear()
        check_expression(random, leaf, partial(ow.run, feeds=feeds, backend="numpy"), counts)
    assert len(counts) == 5
    assert min(counts.values()) > 30


def test_on_stored_tensors_with_and_without_a_spec(client):
    random, counts, names = np.random.default_rng(5), Counter(), []

    def leaf(array):
        names.append(f"expression.{len(names)}")
        stored = client.put(names[-1], array)
        return pick(random, [stored, ow.Stored(stored.name)])

    for _ in range(25):
        check_expression(random, leaf, partial(client.run, backend="numpy"), counts)
    for name in names:
        client.delete(name)
    assert len(counts) == 5
