"""TensorFlow's ways to do each job, each both eager and as a graph."""

from collections.abc import Callable
from functools import partial
from typing import Any

import tensorflow as tf

from benchmarks.libraries import Ways
from opwire_ops.core.dtypes import Array


def prepare(threads: int) -> str:
    tf.config.threading.set_intra_op_parallelism_threads(threads)
    tf.get_logger().setLevel("ERROR")  # it warns each time that a function is traced for another job
    return str(tf.__version__)


def _ways(functions: dict[str, Callable[..., Any]], *arrays: Array) -> Ways:
    inputs = [tf.experimental.dlpack.from_dlpack(array.__dlpack__()) for array in arrays]
    graphs = {f"{name} as a graph": tf.function(function, autograph=False) for name, function in functions.items()}
    return {name: partial(function, *inputs) for name, function in (functions | graphs).items()}


def sqrt_n(data: Array, ids: Array, count: int, is_sorted: bool) -> Ways:
    functions = {"unsorted": lambda data, ids: tf.math.unsorted_segment_sqrt_n(data, ids, count)}
    if is_sorted:
        every_row = tf.range(len(ids))
        functions["sparse"] = lambda data, ids: tf.sparse.segment_sqrt_n(data, every_row, ids, count)
    return _ways(functions, data, ids)


def scatter_nd(indices: Array, updates: Array, shape: tuple[int, int]) -> Ways:
    return _ways({"scatter_nd": lambda indices, updates: tf.scatter_nd(indices, updates, shape)}, indices, updates)


def gather_nd(data: Array, indices: Array) -> Ways:
    functions = {"gather_nd": tf.gather_nd}
    if indices.shape[1] == 1:
        functions["gather"] = lambda data, indices: tf.gather(data, tf.reshape(indices, [-1]))
    return _ways(functions, data, indices)


def mergeadd(*inputs: Array) -> Ways:
    return _ways({"add_n": lambda *inputs: tf.add_n(inputs)}, *inputs)


def digamma(x: Array) -> Ways:
    return _ways({"digamma": tf.math.digamma}, x)


def pooling(table: Array, ids: Array, bags: Array, count: int) -> Ways:
    return _ways({"sparse": lambda *inputs: tf.sparse.segment_sqrt_n(*inputs, count)}, table, ids, bags)
