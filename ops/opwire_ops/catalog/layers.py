"""The layers of a network: softmax, normalization, dense layers and attention."""

import math
from collections.abc import Callable
from typing import Annotated, ClassVar

import numpy as np

from opwire_ops import catalog as ops
from opwire_ops.catalog.calculus import rank_of, spec_of, wide
from opwire_ops.catalog.formula import Formula, RealFormula
from opwire_ops.catalog.interpreted import DENSE_KERNEL_ELEMENTS
from opwire_ops.core import dtypes
from opwire_ops.core.dtypes import Array
from opwire_ops.core.errors import ShapeMismatch
from opwire_ops.core.spec import Spec, agree, axes_of, axis_of, require_rank, text
from opwire_ops.graph.fields import REQUIRED, Axes, BArg, IArg, IFlag, Input, Number, TArg
from opwire_ops.graph.forms import Form
from opwire_ops.graph.op import Example, Gradients, Op
from opwire_ops.graph.tensors import Tensor, TensorLike
from opwire_ops.reference.blocks import blocks, largest_block
from opwire_ops.reference.lines import as_lines, is_run
from opwire_ops.reference.softmax import BYTES_PER_LOGIT, log_softmax, softmax

_Mask = Annotated[TensorLike, Input("data", dtypes.ALL, stops_gradient=True)]


class _OfLogits(Op):
    """The base of `Softmax` and `LogSoftmax`. They are not formulas, so that their float64 copies stay in cache."""

    x: Number
    axis: IArg = -1

    _function: ClassVar[Callable[[Array], Array]]

    def _infer(self, x: Spec) -> list[Spec]:
        axis_of(self.axis, len(x.shape))
        return [Spec(dtypes.real(x.dtype), x.shape)]

    def _grouped(self, x: Array) -> Array:
        return as_lines(x, [self.axis % x.ndim])

    def _compute(self, x: Array) -> list[Array]:
        dtype = dtypes.real(dtypes.name_of(x.dtype))
        result = np.empty(x.shape, dtypes.NUMPY[dtype])
        if x.size:
            logits, out = self._grouped(x), self._grouped(result)
            for rows in blocks(len(logits), logits[0].size):
                out[rows] = dtypes.convert(type(self)._function(logits[rows]), dtype)
        return [result]

    def _scratch(self, size: int, x: Array) -> int:
        if not size:
            return 0
        logits = self._grouped(x)
        return BYTES_PER_LOGIT * largest_block(len(logits), logits[0].size)

    def _kernel_elements(self) -> int:
        return DENSE_KERNEL_ELEMENTS // 4

    def _kernel_takes(self, x: Spec) -> bool:
        return x.dtype == "float32"

    def _kernel(self, x: Array) -> list[Array]:
        from opwire_ops.kernels import normalize

        function = normalize.softmax if isinstance(self, Softmax) else normalize.log_softmax
        return [function(self._grouped(x)).reshape(x.shape) if x.size else x]

    def _wide_softmax(self) -> Tensor:
        if isinstance(self, Softmax) and spec_of(self).dtype == "float64":
            return self
        return Softmax(wide(self.x), self.axis)


class Softmax(_OfLogits, name="softmax", onnx=["Softmax"], tensorflow=["Softmax"]):
    """`exp(x) / sum(exp(x))` along `axis`, without overflow.

    A logit of -inf gives 0 and has a gradient of 0. If all the logits along the axis are -inf, they give NaN.
    """

    _function = softmax
    examples = [Example(x=[[3, 3], [0, 2]], result=[[0.5, 0.5], [0.11920292202211756, 0.8807970779778824]])]

    def _vjp(self, seed: Tensor) -> Gradients:
        shares, seed = self._wide_softmax(), wide(seed)
        gradient = shares * (seed - ops.ReduceSum(seed * shares, self.axis, keep_dims=True))
        return {"x": ops.Cast(gradient, spec_of(self).dtype)}


class LogSoftmax(_OfLogits, name="log_softmax", onnx=["LogSoftmax"], tensorflow=["LogSoftmax"]):
    """`x - log(sum(exp(x)))` along `axis`, which is accurate however far apart the logits are."""

    _function = log_softmax
    _unlike_nd4j = "ND4J gives -inf where the softmax of a matrix underflows."
    examples = [Example(x=[0, 100], result=[-100.0, -3.720075976020836e-44])]

    def _vjp(self, seed: Tensor) -> Gradients:
        seed = wide(seed)
        gradient = seed - self._wide_softmax() * ops.ReduceSum(seed, self.axis, keep_dims=True)
        return {"x": ops.Cast(gradient, spec_of(self).dtype)}


def _check_channels(x: Spec, axis: int, **vectors: Spec | None) -> None:
    """Require each vector to have one value for each position along this axis of `x`."""
    require_rank("x", x, axis + 1 if axis >= 0 else -axis)
    for name, vector in vectors.items():
        if vector is not None:
            agree(name, vector.shape, (x.shape[axis],), f"to match axis {axis} of x of shape {text(x.shape)}")


def _along(vector: Tensor, x: Tensor, axis: int) -> Tensor:
    """`vector`, made to broadcast along this axis of `x`."""
    later = range(1, rank_of(x) - axis % rank_of(x))
    return ops.ExpandDims(vector, later) if later else vector


class BiasAdd(Formula, name="biasadd", synonyms=["bias_add"]):
    """`x` plus the vector `bias` along its last axis, or along axis 1 if `channels_first`."""

    x: Number
    bias: Number
    channels_first: BArg = False

    _unlike_nd4j = "ND4J lets `bias` have another float dtype than `x`."
    examples = [Example(x=[[[1, 2], [3, 4]]], bias=[10, 20], channels_first=True, result=[[[11, 12], [23, 24]]])]

    def _check(self, x: Spec, bias: Spec) -> None:
        _check_channels(x, 1 if self.channels_first else -1, bias=bias)

    def _formula(self, x: Tensor, bias: Tensor) -> Tensor:
        return x + _along(bias, x, 1 if self.channels_first else -1)


class XwPlusB(Formula, name="xw_plus_b"):
    """`x @ w + b`, for matrices `x` and `w` and a vector `b`. The product is `matmul`'s, and has its accuracy."""

    x: Number
    w: Number
    b: Number
    transpose_w: IFlag = 0

    examples = [Example(x=[[1, 2]], w=[[3, 0, 1], [4, 1, 1]], b=[10, 20, 30], result=[[21, 22, 33]])]

    def _check(self, x: Spec, w: Spec, b: Spec) -> None:
        _, features = agree("x", x.shape, (None, None), "as a matrix")
        order = -1 if self.transpose_w else 1
        _, units = agree("w", w.shape, (features, None)[::order], f"for x of shape {text(x.shape)}")[::order]
        agree("b", b.shape, (units,), f"for w of shape {text(w.shape)}")

    def _formula(self, x: Tensor, w: Tensor, b: Tensor) -> Tensor:
        return ops.Matmul(x, w, transpose_y=self.transpose_w) + b


class _Standardizing(RealFormula):
    """The base of `Standardize` and `LayerNorm`. Their formulas are the twins of a kernel for float32."""

    _unlike_nd4j = "ND4J requires `axes`, and standardizes NaN and infinities to 0; here they give NaN."

    def _sorted_axes(self, rank: int) -> list[int]:
        return sorted(axes_of(self.properties["axes"] or -1, rank))

    def _kernel_elements(self) -> int:
        return DENSE_KERNEL_ELEMENTS // 4

    def _kernel_takes(self, x: Spec, *_: Spec | None) -> bool:
        return x.dtype == "float32" and is_run(self._sorted_axes(len(x.shape)))

    def _kernel(self, x: Array, gain: Array | None = None, bias: Array | None = None) -> list[Array]:
        from opwire_ops.kernels.normalize import standardize

        return [standardize(as_lines(x, self._sorted_axes(x.ndim)), gain, bias).reshape(x.shape) if x.size else x]


class Standardize(_Standardizing, name="standardize"):
    """`x` less its mean, over its population standard deviation, along `axes` or else along the last axis.

    Where all the values along the axes are equal, the result and its gradient are 0.
    """

    x: Number
    axes: Axes = ()

    _forms = [Form(inputs=["x", "axes"])]
    examples = [Example(x=[[0, 6, 8, 14]], result=[[-1.4, -0.2, 0.2, 1.4]])]

    def _formula(self, x: Tensor) -> Tensor:
        axes = self.axes or -1
        # Equal values become exact zeros here, whereas their mean may be rounded to another value.
        x = x - ops.StopGradient(ops.ReduceMax(x, axes, keep_dims=True))
        deviation = x - ops.ReduceMean(x, axes, keep_dims=True)
        return ops.DivideNoNan(deviation, ops.ReduceStdev(x, axes, keep_dims=True))


class LayerNorm(_Standardizing, name="layer_norm"):
    """`standardize(x, axes) * gain + bias`, with no epsilon.

    The vectors `gain` and `bias` lie along axis 1 of `x`, or along its last axis if `channels_first` is false.
    """

    x: Number
    gain: Number
    bias: Number | None = None
    axes: Axes = ()
    channels_first: BArg = True

    examples = [Example(x=[[0, 6, 8, 14]], gain=[5, 5, 10, 10], bias=[1, 3, 1, 1], result=[[-6.0, 2.0, 3.0, 15.0]])]

    def _check(self, x: Spec, gain: Spec, bias: Spec | None) -> None:
        _check_channels(x, 1 if self.channels_first else -1, gain=gain, bias=bias)

    def _channel_axis(self, rank: int) -> int:
        return 1 if self.channels_first else rank - 1

    def _kernel_takes(self, x: Spec, *_: Spec | None) -> bool:
        return super()._kernel_takes(x) and self._channel_axis(len(x.shape)) in self._sorted_axes(len(x.shape))

    def _kernel(self, x: Array, gain: Array | None = None, bias: Array | None = None) -> list[Array]:
        axes = self._sorted_axes(x.ndim)
        if len(axes) > 1 and x.size:  # the kernel wants a value for each position along all the axes
            line, later = [x.shape[axis] for axis in axes], [1] * (axes[-1] - self._channel_axis(x.ndim))
            gain, bias = (
                v if v is None else np.broadcast_to(v.reshape(-1, *later), line).ravel() for v in (gain, bias)
            )
        return super()._kernel(x, gain, bias)

    def _kernel_scratch(self, size: int, x: Array, *_: Array | None) -> int:
        return 8 * math.prod(x.shape[axis] for axis in self._sorted_axes(x.ndim)) if size else 0

    def _formula(self, x: Tensor, gain: Tensor, bias: Tensor | None) -> Tensor:
        scaled = Standardize(x, self.axes) * _along(gain, x, 1 if self.channels_first else -1)
        return scaled if bias is None else BiasAdd(scaled, bias, self.channels_first)


def _batchnorm_form(*given: str) -> Form:
    """The form whose first two iArgs say that just these of `gamma` and `beta` are among the inputs."""
    flags = [int("gamma" in given), int("beta" in given)]
    required = dict.fromkeys(given, REQUIRED)
    return Form(inputs=["x", "mean", "variance", *given], i_args=[*flags, "*axes"], defaults=required)


class BatchNorm(RealFormula, name="batchnorm"):
    """`(x - mean) / sqrt(variance + epsilon) * gamma + beta`.

    The other tensors are vectors along the one axis of `x` in `axes`, or else along its last. With several axes,
    they have the shape of `x` but with size 1 on its other axes.
    """

    x: Number
    mean: Number  # type: ignore[assignment]  # ND4J's name, which hides the method
    variance: Number
    gamma: Number | None = None
    beta: Number | None = None
    epsilon: TArg = 1e-5
    axes: Axes = ()

    _forms = [_batchnorm_form(*given) for given in ((), ("gamma",), ("beta",), ("gamma", "beta"))]
    examples = [
        Example(x=[[5, 8]], mean=[1, 2], variance=[3, 15], gamma=[3, 2], beta=[1, 0], epsilon=1, result=[[7.0, 3.0]])
    ]

    def _check(self, x: Spec, *parameters: Spec | None) -> None:
        axes = axes_of(self.axes or -1, len(x.shape))
        shape = tuple(size if axis in axes else 1 for axis, size in enumerate(x.shape) if axes[1:] or axis in axes)
        for name, spec in zip(("mean", "variance", "gamma", "beta"), parameters, strict=True):
            if spec is not None:
                agree(name, spec.shape, shape, f"to match axes {text(axes)} of x of shape {text(x.shape)}")

    def _formula(self, x: Tensor, mean: Tensor, variance: Tensor, gamma: Tensor | None, beta: Tensor | None) -> Tensor:
        axis, *others = axes_of(self.axes or -1, rank_of(x))

        def aligned(parameter: Tensor) -> Tensor:
            return parameter if others else _along(parameter, x, axis)

        scale = (1 if gamma is None else gamma) / ops.Sqrt(variance + self.epsilon)
        scaled = (x - aligned(mean)) * aligned(scale)
        return scaled if beta is None else scaled + aligned(beta)


class DotProductAttention(RealFormula, name="dot_product_attention"):
    """For each query, the mean of `values` weighted by the softmax of the query's dot products with `keys`.

    Each of the three has the axes [batch, features, steps] or [batch, heads, features, steps]. If `scaled`, the
    products are divided by the square root of the number of features. `mask` has the axes [batch, key steps], and is
    1 for the keys to attend to and 0 for the rest; a row of all zeros hides nothing. `with_weights` adds the weights
    as a second output, whose last axes are [key steps, query steps].
    """

    queries: Number
    keys: Number
    values: Number
    mask: _Mask | None = None
    scaled: IFlag = 1
    with_weights: IFlag = 0

    _num_outputs = -1
    _unlike_nd4j = (
        "A masked key has a weight of exactly 0. ND4J takes 1e9 off its product, which a larger one survives."
    )
    examples = [
        Example(queries=[[[1]]], keys=[[[2, 2, 9]]], values=[[[4, 6, 50]]], mask=[[1, 1, 0]], result=[[[5.0]]]),
    ]

    @property
    def _output_count(self) -> int:
        return 1 + self.with_weights

    def _check(self, queries: Spec, keys: Spec, values: Spec, mask: Spec | None) -> None:
        if len(queries.shape) not in (3, 4):
            raise ShapeMismatch(f"queries has shape {text(queries.shape)}, expected rank 3, or 4 with heads")
        for_queries, for_keys = f"for queries of shape {text(queries.shape)}", f"for keys of shape {text(keys.shape)}"
        *batch, _, steps = agree("keys", keys.shape, (*queries.shape[:-1], None), for_queries)
        agree("values", values.shape, (*batch, None, steps), for_keys)
        if mask is not None:
            agree("mask", mask.shape, (batch[0], steps), for_keys)

    def _formula(self, queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None) -> list[Tensor]:
        if self.scaled:
            queries = queries / ops.Sqrt(ops.Gather(ops.ShapeOf(keys), -2))
        scores: Tensor = ops.Matmul(keys, queries, transpose_x=1)
        if mask is not None:
            mask = ops.ExpandDims(wide(mask), [1, 3] if rank_of(keys) == 4 else [2])
            scores = ops.Select(ops.Equals(mask, ops.ReduceMax(mask, -2, keep_dims=True)), scores, -math.inf)
        weights = Softmax(scores, -2)
        return [values @ weights, weights] if self.with_weights else [values @ weights]
