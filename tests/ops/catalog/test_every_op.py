"""What must hold for every op in the registry."""

import numpy as np
import pytest

import opwire
from opwire import Placeholder, Spec
from opwire_ops.core import dtypes
from tests.support.samples import (
    EXAMPLES,
    FIRST_EXAMPLES,
    assert_inferred,
    assert_same,
    data_dtypes,
    mapped,
    outputs,
    typed,
)

every_example = pytest.mark.parametrize(("op", "example"), EXAMPLES)
every_op = pytest.mark.parametrize(("op", "example"), FIRST_EXAMPLES)


def on_both_backends(op):
    reference, kernel = outputs(op, backend="numpy"), outputs(op, backend="numba")
    assert_inferred(op.infer(), reference)
    for got, expected in zip(kernel, reference, strict=True):
        if op.op_name == "digamma":  # two algorithms, each held to mpmath elsewhere
            assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
            np.testing.assert_allclose(got.astype(float), expected.astype(float), rtol=4e-15)
        else:
            assert_same(got, expected)
    return reference


@every_example
def test_examples_are_true(op, example, backend):
    for got, expected in zip(outputs(op(**example.fields), backend=backend), example.results, strict=True):
        assert got.dtype.kind == np.array(expected).dtype.kind
        np.testing.assert_allclose(got, np.array(expected, got.dtype), rtol=2e-15, strict=True)


@every_example
def test_backends_and_inference_agree_in_every_dtype(op, example):
    for dtype in dtypes.ALL:
        instance = typed(op(**example.fields), data=dtype)
        if dtype in data_dtypes(op):
            on_both_backends(instance)
        else:
            with pytest.raises(opwire.DtypeMismatch, match=dtype):
                opwire.run(instance)


@every_op
def test_index_dtypes_do_not_matter(op, example, backend):
    instance = op(**example.fields)
    expected = outputs(typed(instance), backend=backend)[0]
    for dtype in ("int8", "int16", "int32"):
        assert_same(outputs(typed(instance, index=dtype), backend=backend)[0], expected)


def strided(array, _):
    return np.stack([array, array], -1)[..., 0]


def reversed_in_memory(array, _):
    return np.flip(np.flip(array).copy()) if array.ndim else array


def column_major(array, _):
    return np.array(array, order="F")


def byte_swapped(array, _):
    return array.astype(array.dtype.newbyteorder())


def misaligned_and_read_only(array, _):
    return np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


@every_example
def test_memory_layout_does_not_matter(op, example, backend):
    instance = typed(op(**example.fields))
    expected = outputs(instance, backend=backend)
    for layout in (strided, reversed_in_memory, column_major, byte_swapped, misaligned_and_read_only):
        for got, wanted in zip(outputs(mapped(instance, layout), backend=backend), expected, strict=True):
            assert_same(got, wanted)


@every_example
def test_results_are_the_callers_own_and_inputs_are_untouched(op, example, backend):
    instance, pristine = typed(op(**example.fields)), typed(op(**example.fields))
    results = outputs(instance, backend=backend)
    for position, result in enumerate(results):
        assert type(result) is np.ndarray
        assert result.flags.writeable
        assert not any(np.shares_memory(result, other) for other in instance.input_arguments + results[:position])
    for after, before in zip(instance.input_arguments, pristine.input_arguments, strict=True):
        assert_same(after, before)


def resizings(instance):
    """The op with some of its tensors made empty in several ways, or cut to rank 0."""
    changes = [
        lambda x: x[:0] if x.ndim else x,
        lambda x: x[..., :0] if x.ndim else x,
        lambda x: x[..., None][..., :0],
        lambda x: np.empty((2**40, 0), x.dtype),
        lambda x: np.empty((2**40, 0, 0), x.dtype),
        lambda x: np.empty((2**20, 2**20, 2, 0), x.dtype),
        lambda x: np.empty((0, 2**40), x.dtype),
        lambda x: np.array(x.flat[0]),
    ]
    for change in changes:
        for chosen in range(1, 2 ** len(instance._operands)):
            picks = iter(range(len(instance._operands)))
            yield mapped(instance, lambda x, _: change(x) if chosen >> next(picks) & 1 else x)  # noqa: B023


@every_example
def test_empty_and_rank_0_tensors_work_or_are_refused_alike(op, example):
    worked = 0
    for instance in resizings(typed(op(**example.fields))):
        try:
            opwire.run(instance, backend="numpy")
        except opwire.OpwireError as error:
            with pytest.raises(type(error)):
                opwire.run(instance, backend="numba")
        else:
            on_both_backends(instance)
            worked += 1
    assert worked or op.op_name == "reshape"  # whose example fixes the size


@every_example
def test_inference_needs_no_data(op, example):
    instance, names = typed(op(**example.fields)), iter("abcdefgh")
    arrays = outputs(instance)
    without_data = mapped(
        instance, lambda x, role: x if role.sets_shape else Placeholder(next(names), x.dtype, x.shape)
    )
    assert without_data.infer() == instance.infer()
    if op.op_name != "unique":
        assert instance.infer() == [Spec(array.dtype, array.shape) for array in arrays]


@every_op
def test_inference_takes_unknown_dimensions_and_values(op, example):
    instance, feeds = typed(op(**example.fields)), {}

    def forget(x, role):
        feeds[name := f"x{len(feeds)}"] = x
        sets_rank = role.kind == "shape" or (op.op_name == "gather_nd" and role.kind == "index")
        return Placeholder(name, x.dtype, (*[None] * (x.ndim - 1), x.shape[-1]) if sets_rank else [None] * x.ndim)

    unknown = mapped(instance, forget)
    arrays = outputs(unknown, feeds=feeds)
    assert_inferred(unknown.infer(), arrays)
    for got, expected in zip(arrays, outputs(instance), strict=True):
        assert_same(got, expected)


@every_example
def test_descriptor_rebuilds_the_op(op, example):
    instance = op(**example.fields)
    descriptor = dict(instance.descriptor)
    rebuilt = opwire.build(descriptor.pop("name"), instance.input_arguments, **descriptor)
    assert type(rebuilt) is op
    assert (rebuilt.properties, rebuilt.input_arguments) == (instance.properties, instance.input_arguments)


@every_op
def test_surplus_arguments_are_refused(op, example):
    instance = op(**example.fields)
    for kind, extra in {"t_args": 1.0, "b_args": True, "d_args": "int8", "s_args": "a"}.items():
        arguments = {"i_args": instance.i_args, kind: [*getattr(instance, kind), extra]}
        with pytest.raises(opwire.InvalidArgument, match=f"{op.op_name}: got . {kind}, but it takes"):
            opwire.build(op.op_name, instance.input_arguments, **arguments)


@every_op
def test_is_exported_and_documented(op, example):
    assert getattr(opwire, op.__name__) is op
    assert op.__name__ in opwire.__all__
    assert op.__doc__
    assert len(repr(op(**example.fields))) < 120
