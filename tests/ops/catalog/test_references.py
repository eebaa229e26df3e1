"""Each op against the function that its family's file in references/ names."""

import numpy as np

import opwire as ow
from opwire_ops.graph import registry
from tests.support.differences import assert_between_slopes, assert_matches_differences, weighted_sum
from tests.support.references import each_reference, reference_of
from tests.support.samples import (
    assert_inferred,
    assert_same,
    backends,
    data_dtypes,
    mapped,
    outputs,
    rounded,
    with_open_dimensions,
)

# The ops of these families are compared with plain loops, on inputs from hypothesis, in files of their own.
TESTED_APART = {"checks": 1, "gather": 3, "matmul": 1, "merge": 7, "scatter": 14, "segment": 11, "segment_bp": 11}


def differentiable(reference):
    return reference.op.schema["differentiable"]


def test_every_op_has_a_reference():
    without = [op for op in registry.all_ops() if not reference_of(op).function]
    for family, count in TESTED_APART.items():
        members = [op for op in without if op.schema["family"] == family]
        without = [op for op in without if op not in members] if len(members) <= count else without
    assert without == [], "add each to its family's file in tests/ops/catalog/references/"


@each_reference()
def test_values(reference):
    for call in (*reference.calls(), *reference.edges):
        instance = call.of(reference.op)
        with np.errstate(all="ignore"):
            expected = call.of(reference.function, np.copy)
        expected = list(map(np.asarray, expected if isinstance(expected, list | tuple) else [expected]))
        assert_inferred(instance.infer(), expected)
        for backend in backends(reference.op):
            for got, wanted in zip(outputs(instance, backend=backend), expected, strict=True):
                if got.dtype.kind == "f":
                    np.testing.assert_allclose(got, wanted, rtol=reference.rtol, atol=reference.atol, strict=True)
                else:
                    assert_same(got, wanted)


@each_reference()
def test_open_dimensions_and_the_descriptor_change_nothing(reference):
    for call in reference.calls():
        instance = call.of(reference.op)
        unknown, feeds = with_open_dimensions(instance, reference.known)
        descriptor, expected = dict(instance.descriptor), outputs(instance)
        rebuilt = ow.build(descriptor.pop("name"), instance.input_arguments, **descriptor)
        if (reference.op is ow.Squeeze and not instance.axes) or (reference.op is ow.Diag and instance.x.ndim == 2):
            unknown, feeds = instance, {}  # its rank depends on every size
        assert_inferred(unknown.infer(), expected)
        for got, wanted in zip(outputs(unknown, feeds=feeds) + outputs(rebuilt), expected * 2, strict=True):
            assert_same(got, wanted)
        if differentiable(reference) and expected[0].dtype.kind == "f":
            gradients = [ow.grad(op[0], reference.variables(op), expected[0]) for op in (unknown, instance)]
            for got, wanted in zip(ow.run(gradients[0], feeds=feeds), ow.run(gradients[1]), strict=True):
                assert_same(got, wanted)


def with_data(instance, change):
    return mapped(instance, lambda x, role: change(x) if role.shared and np.asarray(x).dtype.kind in "fV" else x)


@each_reference(lambda reference: reference.rounds_once and "float16" in data_dtypes(reference.op))
def test_narrow_floats_are_rounded_once(reference):
    for call in reference.calls():
        for dtype in "float16", "bfloat16", "float32":
            narrow = with_data(call.of(reference.op), lambda x, dtype=dtype: rounded(x, dtype))
            wide = with_data(narrow, lambda x: x.astype(np.float64))
            is_narrowed = any(getattr(x, "dtype", None) == dtype for x in narrow.input_arguments)
            for got, exact in zip(outputs(narrow), outputs(wide), strict=True):
                assert_same(got, rounded(exact, dtype) if is_narrowed and exact.dtype == np.float64 else exact)


@each_reference(differentiable)
def test_gradients_against_finite_differences(reference):
    checks = [(call, assert_matches_differences) for call in reference.calls()]
    checked = 0
    for call, check in checks + [(call, assert_between_slopes) for call in reference.edges]:
        instance = call.of(reference.op, np.copy)
        if arrays := reference.variables(instance):
            check(weighted_sum(instance), arrays)
            checked += 1
    assert checked
