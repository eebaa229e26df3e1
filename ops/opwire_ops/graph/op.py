"""The base class of ops. Defining a subclass with a `name` registers the op, and no other file need change."""

import inspect
import numbers
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from typing import Any, ClassVar, NamedTuple, NoReturn, Self, SupportsIndex, TypeAlias, dataclass_transform

from opwire_ops.core.dtypes import Array
from opwire_ops.core.errors import IndexOutOfRange, InvalidArgument, show, unknown_field, within
from opwire_ops.core.hashing import op_hash, signed
from opwire_ops.core.names import check_name
from opwire_ops.core.spec import Spec
from opwire_ops.graph import registry
from opwire_ops.graph.copying import upstream_of
from opwire_ops.graph.describe import render, schema_of, signature_of
from opwire_ops.graph.fields import ARGUMENT_KINDS, REQUIRED, Argument, Field, Input
from opwire_ops.graph.tensors import Key, Output, Tensor, TensorLike, key_of

Gradients: TypeAlias = dict[str, Tensor | Sequence[Tensor]]

# The name that errors give to unnamed ops built while this is set, such as `rows.grad` in the gradient of `rows`.
STEM: ContextVar[str | None] = ContextVar("stem", default=None)


class Example:
    """An op's fields and its `result` (or `results`), as literals. The op reference shows it, and tests run it."""

    def __init__(self, *, result: Any = None, results: Sequence[Any] | None = None, **fields: Any) -> None:
        self.fields = fields
        self.results = [result] if results is None else list(results)


class Operand(NamedTuple):
    """One tensor that an op takes. `label` is how messages name it: `indices`, or `inputs[2]`."""

    label: str
    role: Input
    tensor: TensorLike
    key: Key


@dataclass_transform(eq_default=False)
class Op(Tensor):
    """An operation on tensors. An op is immutable, is compared by identity, and is a graph if its inputs are ops.

    An op holds its inputs by reference, and reads or computes nothing until it is inferred or run.

    Args:
        *args: The op's fields by position, in the order of its signature.
        **fields: The op's fields by name. A field that is None takes its default.

    Raises:
        InvalidArgument: A field is missing, unknown, given twice or not of its kind.
    """

    op_name: ClassVar[str]
    op_hash: ClassVar[int]
    op_num: ClassVar[int]
    onnx_names: ClassVar[list[str]]
    tensorflow_names: ClassVar[list[str]]
    schema: ClassVar[dict[str, Any]]

    examples: ClassVar[list[Example]]
    _unlike_nd4j: ClassVar[str] = ""
    _allows_inplace: ClassVar[bool] = False
    _num_outputs: ClassVar[int] = 1  # -1 means one output for each of `inputs`
    _fields: ClassVar[dict[str, Field]]

    _name: str | None
    _stem: str
    _operands: tuple[Operand, ...]

    # The hooks that an op defines. Each but `_vjp` takes one input for each of the op's tensors, in the order of its
    # fields. They are `Any` here so that each op can name and type its own, as in `_compute(self, x: Array)`.

    def _infer(self, *inputs: Any) -> list[Spec]:
        """The outputs' specs, given the inputs' specs. Inference has checked the dtypes against the fields' roles."""
        raise NotImplementedError

    def _compute(self, *inputs: Any) -> list[Array]:
        """The outputs, in plain NumPy. `_infer` has passed, and each input is a contiguous array or a spec."""
        raise NotImplementedError

    def _kernel(self, *inputs: Any) -> list[Array]:
        """Optional: the outputs, computed on Numba from the same inputs as `_compute` takes."""
        raise NotImplementedError

    def _scratch(self, size: int, *inputs: Any) -> int:
        """Optional: the working memory of `_compute`, which is reserved before the op runs.

        tests/ops/runtime/test_execution.py checks each op's figure against what the op allocates.

        Args:
            size: The number of elements in the first output, or 0 if only computing it will tell.
            *inputs: The inputs that `_compute` is about to get.

        Returns:
            The most bytes that `_compute` holds at one time, apart from its inputs and outputs.
        """
        return 0

    def _kernel_scratch(self, size: int, *inputs: Any) -> int:
        """Optional: as `_scratch`, for `_kernel`. Buffers of a small, fixed size need not be counted."""
        return 0

    def _vjp(self, *seeds: Any) -> Gradients:
        """Optional: the gradient of each field that has one, as ops. `seeds` holds the gradient of each output."""
        raise NotImplementedError

    def __init_subclass__(
        cls,
        name: str | None = None,
        synonyms: Sequence[str] = (),
        onnx: Sequence[str] = (),
        tensorflow: Sequence[str] = (),
        init: bool = True,  # False tells a type checker to keep the inherited constructor
    ) -> None:
        cls._fields = {
            field: Field(field, annotation.__metadata__[0], getattr(cls, field, REQUIRED))
            for base in reversed(cls.__mro__)
            if issubclass(base, Op) and base is not Op
            for field, annotation in inspect.get_annotations(base, eval_str=True).items()
            if hasattr(annotation, "__metadata__")
        }
        if reserved := [f for f in cls._fields if f in ("backend", "into", "out", "url") or hasattr(Op, f)]:
            raise TypeError(f"{cls.__name__} cannot have a field named {reserved[0]}")
        if name is not None:
            cls.op_name, cls.op_hash = name, op_hash(name)
            cls.op_num = signed(cls.op_hash, 32)
            cls.onnx_names, cls.tensorflow_names = list(onnx), list(tensorflow)
            cls.schema = schema_of(cls, synonyms)
            cls.__signature__ = signature_of(cls)  # type: ignore[attr-defined]
            registry.register(cls)

    def __init__(self, *args: Any, **fields: Any) -> None:
        with within(self.op_name):
            if len(args) > len(self._fields):
                raise InvalidArgument(f"takes {', '.join(self._fields)}, but got {len(args)} values")
            for name, value in zip(self._fields, args, strict=False):
                if name in fields:
                    raise InvalidArgument(f"{name} is given twice")
                fields[name] = value
            self._assign(fields)

    def _assign(self, given: dict[str, Any]) -> None:
        for name in given.keys() - self._fields.keys():
            raise unknown_field(name, self._fields)
        state, operands = vars(self), []
        for name, field in self._fields.items():
            if (value := given.get(name)) is None:
                value = field.default
            if value is REQUIRED:
                raise InvalidArgument(f"{name} is missing (the fields are {', '.join(self._fields)})")
            role = field.role
            with within(name):
                value = state[name] = role.parse(value)
            if isinstance(role, Input) and role.many:
                operands += [Operand(f"{name}[{i}]", role, x, key_of(x)) for i, x in enumerate(value)]
            elif isinstance(role, Input):
                operands.append(Operand(name, role, value, key_of(value)))
        state.update(_name=None, _stem=STEM.get() or self.op_name, _operands=tuple(operands))

    def __getstate__(self) -> dict[str, Any]:
        fields = {name: getattr(self, name) for name in self._fields}
        return {"_upstream": upstream_of(self), "_name": self._name, "_stem": self._stem, **fields}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Build the operands again, since their keys are identities, which a copy does not keep."""
        self._assign({name: state[name] for name in self._fields})
        vars(self).update(_name=state["_name"], _stem=state["_stem"])

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError(f"an op is immutable: use op.replace({name}=...)")

    def __delattr__(self, name: str) -> NoReturn:
        raise AttributeError("an op is immutable")

    # ND4J's view of an op: its inputs in order, and five lists of arguments.

    @classmethod
    def _respell(cls, inputs: list[TensorLike], i_args: list[Any]) -> tuple[list[TensorLike], list[Any]]:
        """Rewrite a descriptor's inputs and iArgs into the usual form, for an op that ND4J takes in two forms."""
        return inputs, i_args

    @property
    def input_arguments(self) -> list[TensorLike]:
        """The op's tensors, in the order of `/exec`'s `inputs`."""
        return [operand.tensor for operand in self._sent_operands]

    @property
    def _sent_operands(self) -> list[Operand]:
        return [x for x in self._operands if not (x.role.inline and isinstance(x.tensor, int))]

    @property
    def properties(self) -> dict[str, Any]:
        """The op's arguments, by field name."""
        return {
            name: getattr(self, name)
            for name, field in self._fields.items()
            if isinstance(field.role, Argument) or (field.inline and isinstance(getattr(self, name), int))
        }

    def _arguments(self) -> dict[str, list[Any]]:
        lists: dict[str, list[Any]] = {kind: [] for kind in ARGUMENT_KINDS}
        for name, value in self.properties.items():
            field = self._fields[name]
            lists["i_args" if field.inline else field.role.kind] += value if field.role.many else [value]
        return lists

    @property
    def i_args(self) -> list[int]:
        """The op's integer arguments, which are ND4J's iArgs."""
        return self._arguments()["i_args"]

    @property
    def t_args(self) -> list[float]:
        """The op's floating-point arguments, which are ND4J's tArgs."""
        return self._arguments()["t_args"]

    @property
    def b_args(self) -> list[bool]:
        """The op's boolean arguments, which are ND4J's bArgs."""
        return self._arguments()["b_args"]

    @property
    def d_args(self) -> list[str]:
        """The op's dtype arguments, which are ND4J's dArgs."""
        return self._arguments()["d_args"]

    @property
    def s_args(self) -> list[str]:
        """The op's string arguments, which are ND4J's sArgs."""
        return self._arguments()["s_args"]

    @property
    def descriptor(self) -> dict[str, Any]:
        """The `op` object of a request to `/exec`."""
        return {"name": self.op_name} | self._arguments()

    # An op as a node of a graph.

    def named(self, name: str) -> Self:
        """Give a copy of the op a name, which requests and error messages then use.

        Args:
            name: Printable text that no other op or placeholder in the graph has as its name.

        Returns:
            A new op with the same fields. This op is unchanged.

        Raises:
            InvalidArgument: `name` is empty, or is not printable text.
        """
        copy = object.__new__(type(self))
        vars(copy).update(vars(self), _name=check_name(name))
        return copy

    def replace(self, **fields: Any) -> Self:
        """Copy the op with other values for some of its fields.

        Args:
            **fields: The new values, by field name.

        Returns:
            A new op with the same name. This op is unchanged.

        Raises:
            InvalidArgument: A field is unknown, or its value is not of its kind.
        """
        copy = type(self)(**{name: getattr(self, name) for name in self._fields} | fields)
        vars(copy).update(_name=self._name, _stem=self._stem)
        return copy

    @property
    def _output_count(self) -> int:
        return self._num_outputs if self._num_outputs > 0 else sum(x.role.many for x in self._operands)

    def __getitem__(self, index: SupportsIndex) -> Tensor:
        """Pick one of the op's outputs. An op that is itself used as an input stands for its first output.

        Args:
            index: The output's number. A negative one counts from the end.

        Returns:
            The output, or the op itself if it has only one.

        Raises:
            InvalidArgument: `index` is not an integer. To slice a tensor, use `Gather`.
            IndexOutOfRange: The op has no such output.
        """
        count = self._output_count
        if not isinstance(index, numbers.Integral):
            raise InvalidArgument(f"op[i] picks an output by number, got {show(index)}; to slice, use Gather")
        if not -count <= int(index) < count:
            raise IndexOutOfRange(f"{self.op_name} has {count} output(s), so there is no output {index}")
        return self if count == 1 else Output(self, int(index) % count)

    def __iter__(self) -> Iterator[Tensor]:
        """Iterate over the op's outputs, as in `values, indices = TopK(x, 3)`."""
        count = self._output_count
        return iter([self] if count == 1 else [Output(self, index) for index in range(count)])

    def __repr__(self) -> str:
        return render(self)


class Variadic(Op):
    """An op on any number of `inputs`. Tensor fields that follow them may be given by position too."""

    def __init__(self, *inputs: TensorLike, **fields: Any) -> None:
        # As in NumPy, `Concat([a, b], 1)` has two inputs and an axis, and not one input that stacks the arrays.
        if inputs and isinstance(inputs[0], list | tuple) and any(map(_is_tensor, inputs[0])):
            super().__init__(*inputs, **fields)
            return
        listed = list(inputs)
        for name, field in reversed(self._fields.items()):
            if isinstance(field.role, Input) and not field.role.many and name not in fields and listed:
                fields[name] = listed.pop()
        super().__init__(*([listed] if listed else []), **fields)


def _is_tensor(value: object) -> bool:
    return isinstance(value, Tensor) or getattr(value, "ndim", 0) > 0
