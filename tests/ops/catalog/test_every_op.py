"""What must hold for every op in the registry."""

import itertools

import numpy as np
import pytest

import opwire
from opwire import Placeholder, Spec
from opwire_ops.core import dtypes
from opwire_ops.graph import registry
from tests.support.references import reference_of
from tests.support.samples import (
    EXAMPLES,
    FIRST_EXAMPLES,
    assert_inferred,
    assert_same,
    backends,
    data_dtypes,
    mapped,
    outputs,
    typed,
    with_open_dimensions,
)

every_example = pytest.mark.parametrize(("op", "example"), EXAMPLES)
every_op = pytest.mark.parametrize(("op", "example"), FIRST_EXAMPLES)


def on_both_backends(op):
    reference = outputs(op, backend="numpy")
    assert_inferred(op.infer(), reference)
    if "numba" not in backends(type(op)):
        return reference
    for got, expected in zip(outputs(op, backend="numba"), reference, strict=True):
        if op.op_name == "digamma":  # two algorithms, each held to mpmath elsewhere
            assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
            np.testing.assert_allclose(got.astype(float), expected.astype(float), rtol=4e-15)
        else:
            assert_same(got, expected)
    return reference


@every_example
def test_examples_are_true(op, example):
    for backend in backends(op):
        for got, expected in zip(outputs(op(**example.fields), backend=backend), example.results, strict=True):
            assert got.dtype.kind == np.array(expected).dtype.kind
            np.testing.assert_allclose(got, np.array(expected, got.dtype), rtol=2e-15, strict=True)


@every_example
@pytest.mark.parametrize("common", [True, pytest.param(False, marks=pytest.mark.slow)], ids=["common", "others"])
def test_backends_and_inference_agree_in_every_dtype(op, example, common):
    for dtype in (each for each in dtypes.ALL if (each in ("float32", "float64", "int64")) == common):
        instance = typed(op(**example.fields), data=dtype, force=True)
        if dtype in (reference_of(op).dtypes or data_dtypes(op)):
            on_both_backends(instance)
        elif dtype not in data_dtypes(op) and any(x.role.shared for x in instance._operands):
            with pytest.raises(opwire.DtypeMismatch, match=dtype):
                opwire.run(instance)


@every_op
def test_index_dtypes_do_not_matter(op, example):
    for backend in backends(op):
        instance = op(**example.fields)
        expected = outputs(typed(instance), backend=backend)[0]
        for dtype in ("int8", "int16", "int32"):
            got = outputs(typed(instance, index=dtype), backend=backend)[0]
            follows_indices = expected.dtype == "int64" and got.dtype == dtype
            assert_same(got, expected.astype(dtype) if follows_indices else expected)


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
def test_memory_layout_does_not_matter(op, example):
    for backend in backends(op):
        instance = typed(op(**example.fields))
        expected = outputs(instance, backend=backend)
        for layout in (strided, reversed_in_memory, column_major, byte_swapped, misaligned_and_read_only):
            for got, wanted in zip(outputs(mapped(instance, layout), backend=backend), expected, strict=True):
                assert_same(got, wanted)


@every_example
def test_results_are_the_callers_own_and_inputs_are_untouched(op, example):
    for backend in backends(op):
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
    count = len(instance._operands)
    subsets = range(1, 2**count)
    if count > 4:  # each one, all but each one, the first few and the last few
        firsts = [2**n - 1 for n in range(1, count + 1)]
        some = {*firsts, *(1 << n for n in range(count))}
        subsets = sorted((some | {firsts[-1] ^ each for each in some}) - {0})
    for change in changes:
        for chosen in subsets:
            picks = iter(range(len(instance._operands)))
            yield mapped(instance, lambda x, _: change(x) if chosen >> next(picks) & 1 else x)  # noqa: B023


@every_example
def test_empty_and_rank_0_tensors_work_or_are_refused_alike(op, example):
    worked = 0
    for instance in resizings(typed(op(**example.fields))):
        try:
            opwire.run(instance, backend="numpy")
        except opwire.OpwireError as error:
            for backend in backends(op)[1:]:
                with pytest.raises(type(error)):
                    opwire.run(instance, backend=backend)
        else:
            on_both_backends(instance)
            worked += 1
    assert worked or reference_of(op).refuses_empty


@every_example
def test_inference_needs_no_data(op, example):
    instance, names = typed(op(**example.fields)), map("x{}".format, itertools.count())
    arrays = outputs(instance)
    without_data = mapped(
        instance, lambda x, role: x if role.sets_shape else Placeholder(next(names), x.dtype, x.shape)
    )
    assert without_data.infer() == instance.infer()
    if not reference_of(op).sized_by_data:
        assert instance.infer() == [Spec(array.dtype, array.shape) for array in arrays]


@every_op
def test_inference_takes_unknown_dimensions_and_values(op, example):
    instance = typed(op(**example.fields))
    unknown, feeds = with_open_dimensions(instance, reference_of(op).known)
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
        slots = [form.slots[kind] for form in op._complete_forms()]
        if any(str(slot).startswith("*") for listed in slots for slot in listed):
            continue
        arguments = instance._arguments() | {kind: [extra] * (max(map(len, slots)) + 1)}
        with pytest.raises(opwire.InvalidArgument, match=rf"{op.op_name}: got \d+ \w+, but it takes"):
            opwire.build(op.op_name, instance.input_arguments, **arguments)


@every_op
def test_is_exported_and_documented(op, example):
    assert getattr(opwire, op.__name__) is op
    assert op.__name__ in opwire.__all__
    assert op.__doc__
    assert len(repr(op(**example.fields))) < 120


def test_every_op_is_in_a_listed_family_and_has_an_example():
    ops = registry.all_ops()
    assert [op for op in ops if not (registry.is_built_in(op) and op.examples)] == []
    assert len({op.__name__ for op in ops}) == len(ops)
    assert [op for op in ops if op.op_name.startswith("opwire.")] == []


def with_extreme_integers(instance):
    """The fields that put an extreme number in one of the op's counts, axes, shapes or indices."""
    for (name, field), extreme in itertools.product(instance._fields.items(), (0, -1, 2**40, 2**63 - 1, -(2**63))):
        if field.inline or field.role.kind == "i_args":
            yield {name: extreme}
        elif field.role.kind in ("index", "shape") and isinstance(value := getattr(instance, name), np.ndarray):
            yield {name: np.full(value.shape, extreme)}


def test_extreme_integers_work_as_inferred_or_are_refused_by_the_op():
    worked, messages = 0, []
    for op in registry.all_ops():
        instance = typed(op(**op.examples[0].fields))
        for fields in with_extreme_integers(instance):
            try:
                changed = instance.replace(**fields)
                assert_inferred(changed.infer(), outputs(changed, backend="numpy"))
                worked += 1
            except opwire.OpwireError as error:
                messages.append((op.op_name, str(error)))
    assert worked
    assert messages
    assert [text for name, text in messages if not text.startswith(f"{name}: ") or "system refused" in text] == []
