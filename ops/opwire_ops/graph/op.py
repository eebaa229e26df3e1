"""The base class of ops. Defining a subclass with a `name` registers the op, and no other file need change."""

import inspect
import numbers
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from functools import cache, cached_property
from itertools import islice
from types import NoneType
from typing import (
    Any,
    ClassVar,
    NamedTuple,
    NoReturn,
    Self,
    TypeAlias,
    dataclass_transform,
    get_args,
)

from opwire_ops.core.dtypes import Array
from opwire_ops.core.errors import IndexOutOfRange, InvalidArgument, OpwireError, unknown_field, within
from opwire_ops.core.hashing import op_hash, signed
from opwire_ops.core.limits import MAX_INPUTS
from opwire_ops.core.names import check_name
from opwire_ops.core.spec import Spec
from opwire_ops.graph import registry
from opwire_ops.graph.copying import upstream_of
from opwire_ops.graph.describe import render, schema_of, signature_of
from opwire_ops.graph.fields import ARGUMENT_KINDS, REQUIRED, Argument, Field, Input
from opwire_ops.graph.forms import Form, Lists, write
from opwire_ops.graph.tensors import Key, Output, Tensor, TensorLike, actual, key_of

Gradients: TypeAlias = dict[str, Tensor | Sequence[Tensor]]

# The name that errors give to unnamed ops built while this is set, such as `rows.grad` in the gradient of `rows`.
STEM: ContextVar[str | None] = ContextVar("stem", default=None)

_RESERVED = ("backend", "infer", "into", "out", "url")  # no field has these names, nor that of a member of `Op`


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


class _Lazy:
    """A class attribute that is computed when it is first read, so that defining an op is cheap."""

    def __init__(self, name: str, op: type["Op"], compute: Callable[[type["Op"]], object]) -> None:
        self._name, self._op, self._compute = name, op, compute

    def __get__(self, *_: object) -> object:
        setattr(self._op, self._name, value := self._compute(self._op))
        return value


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

    examples: ClassVar[list[Example]] = []
    _forms: ClassVar[Sequence[Form]] = [Form()]  # of its descriptor; the first that fits is read, or written
    _unlike_nd4j: ClassVar[str] = ""
    _allows_inplace: ClassVar[bool] = False
    _num_outputs: ClassVar[int] = 1  # -1 means that `_output_count` tells
    _counted_by: ClassVar[str] = ""  # the argument that gives the number of outputs, if one does
    _checks_deadline: ClassVar[bool] = False  # it stops by itself, so it may start however great its `_work`
    _fields: ClassVar[dict[str, Field]]
    _optional_inputs: ClassVar[set[str]]
    _argument_names: ClassVar[list[str]]
    _synonyms: ClassVar[list[str]]
    _spreads_inputs: ClassVar[bool] = False  # its constructor takes `*inputs`

    _name: str | None
    _stem: str
    _operands: tuple[Operand, ...]

    # The hooks that an op defines. Each but `_vjp` takes one input for each of the op's tensors, in the order of its
    # fields, and None for an optional one that is left out.
    # They are `Any` here so that each op can name and type its own, as in `_compute(self, x: Array)`.

    def _infer(self, *inputs: Any) -> list[Spec]:
        """The outputs' specs, given the inputs' specs. Inference has checked the dtypes against the fields' roles."""
        raise NotImplementedError

    def _compute(self, *inputs: Any) -> list[Array]:
        """The outputs, in plain NumPy. `_infer` has passed, and each input is a contiguous array or a spec."""
        raise NotImplementedError

    def _kernel(self, *inputs: Any) -> list[Array]:
        """Optional: the outputs, computed on Numba from the same inputs as `_compute` takes."""
        raise NotImplementedError

    def _kernel_takes(self, *inputs: Any) -> bool:
        """Optional: whether `_kernel` takes inputs of these specs, whose dimensions may be open."""
        return True

    def _kernel_elements(self) -> int:
        """Optional: the backend `auto` uses `_kernel` only if one of the op's tensors has this many elements."""
        return 0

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

    def _work(self, *inputs: Any) -> int:
        """Optional: the nanoseconds that one core needs, given the inputs' specs, if far more than for its elements.

        A server chooses a thread by this figure, and does not start an op that would run past the request's deadline.
        """
        return 0

    def _vjp(self, *seeds: Any) -> Gradients:
        """Optional: the gradient of each field that has one, as ops. `seeds` holds the gradient of each output.

        Here each of the op's tensors is a graph tensor of the dtype that the op took it in, even if it is data.
        """
        raise NotImplementedError

    def _implied(self) -> dict[str, Any]:
        """Optional, if `_num_outputs` is -1: the argument that counts the outputs, if the inputs must tell it."""
        return {}

    def __init_subclass__(
        cls,
        name: str | None = None,
        synonyms: Sequence[str] = (),
        onnx: Sequence[str] = (),
        tensorflow: Sequence[str] = (),
        init: bool = True,  # False tells a type checker to keep the inherited constructor
    ) -> None:
        cls._fields = _fields_of(cls)
        cls._optional_inputs = {n for n, f in cls._fields.items() if isinstance(f.role, Input) and f.default is None}
        cls._argument_names = [name for name, field in cls._fields.items() if isinstance(field.role, Argument)]
        for field in cls._fields.values():
            if field.name in _RESERVED or field.name in vars(Op):
                raise TypeError(f"{cls.__name__} cannot have a field named {field.name}")
            if hasattr(Tensor, field.name):
                setattr(cls, field.name, field.default)  # hides the member, so that the field wins
        if name is not None:
            cls._synonyms, cls.onnx_names, cls.tensorflow_names = list(synonyms), list(onnx), list(tensorflow)
            cls._take_name(name)
            registry.register(cls)

    @classmethod
    def _take_name(cls, name: str) -> None:
        cls.op_name, cls.op_hash = name, op_hash(name)
        cls.op_num = signed(cls.op_hash, 32)
        cls.schema = _Lazy("schema", cls, schema_of)  # type: ignore[assignment]
        cls.__signature__ = _Lazy("__signature__", cls, signature_of)  # type: ignore[attr-defined]

    @classmethod
    def _has_gradient(cls) -> bool:
        return cls._vjp is not Op._vjp

    @classmethod
    def _has_kernel(cls) -> bool:
        return cls._kernel is not Op._kernel

    @classmethod
    @cache
    def _complete_forms(cls) -> list[Form]:
        return [form.completed(cls._fields) for form in cls._forms]

    def __init__(self, *args: Any, **fields: Any) -> None:
        try:
            if len(args) > len(self._fields):
                raise InvalidArgument(f"takes {', '.join(self._fields)}, but got {len(args)} values")
            for name, value in zip(self._fields, args, strict=False):
                if name in fields:
                    raise InvalidArgument(f"{name} is given twice")
                fields[name] = value
            self._assign(fields)
        except OpwireError as error:
            raise error._at(self.op_name) from None

    def _assign(self, given: dict[str, Any]) -> None:
        for name in given:
            if name not in self._fields:
                raise unknown_field(name, self._fields)
        state, operands = vars(self), []
        for name, field in self._fields.items():
            if (value := given.get(name)) is None:
                value = field.default
            if value is REQUIRED:
                raise InvalidArgument(f"{name} is missing (the fields are {', '.join(self._fields)})")
            if value is None:
                state[name] = None
                continue
            role = field.role
            try:
                value = state[name] = role.parse(value)
            except OpwireError as error:
                raise error._at(name) from None
            if isinstance(role, Input) and role.many:
                operands += [Operand(f"{name}[{i}]", role, x, key_of(x)) for i, x in enumerate(value)]
            elif isinstance(role, Input):
                operands.append(Operand(name, role, value, key_of(value)))
        state.update(_name=None, _stem=STEM.get() or self.op_name, _operands=tuple(operands))
        if self._num_outputs < 0:
            state.update(self._implied())
            if not 1 <= (count := self._output_count) <= MAX_INPUTS:
                cause = f"with {self._counted_by} = {count} " if self._counted_by else ""
                raise InvalidArgument(f"{cause}it would have {count} outputs, expected 1 to {MAX_INPUTS}")

    @property
    def _values(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._fields}

    def _with_tensors(self, tensors: Sequence[TensorLike]) -> Self:
        """A copy that has these tensors for its operands, and nothing that the op has cached."""
        copy, remaining = object.__new__(type(self)), iter(tensors)
        operands = [Operand(x.label, x.role, new, key_of(new)) for x, new in zip(self._operands, tensors, strict=True)]
        state = vars(copy)
        state.update(self._values, _name=self._name, _stem=self._stem, _operands=tuple(operands))
        for name, field in self._fields.items():
            if isinstance(field.role, Input) and state[name] is not None:
                state[name] = tuple(islice(remaining, len(state[name]))) if field.role.many else next(remaining)
        return copy

    def _for_hooks(self, inputs: Sequence[Any]) -> Sequence[Any]:
        """One value for each operand, with None put in for each optional input that is left out."""
        if not (optional := self._optional_inputs):
            return inputs
        remaining, placed = iter(inputs), list[Any]()
        for name, field in self._fields.items():
            if name in optional and getattr(self, name) is None:
                placed += [] if field.role.many else [None]
            elif isinstance(field.role, Input):
                placed += islice(remaining, len(getattr(self, name)) if field.role.many else 1)
        return placed

    def __getstate__(self) -> dict[str, Any]:
        return {"_upstream": upstream_of(self), "_name": self._name, "_stem": self._stem, **self._values}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Build the operands again, since their keys are identities, which a copy does not keep."""
        self._assign({name: state.get(name) for name in self._fields})
        vars(self).update(_name=state["_name"], _stem=state["_stem"])

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError(f"an op is immutable: use op.replace({name}=...)")

    def __delattr__(self, name: str) -> NoReturn:
        raise AttributeError("an op is immutable")

    # ND4J's view of an op: its inputs in order, and five lists of arguments.

    @property
    def input_arguments(self) -> list[TensorLike]:
        """The op's tensors, in the order of `/exec`'s `inputs`."""
        return [operand.tensor for operand in self._sent_operands]

    @property
    def _sent_operands(self) -> list[Operand]:
        return [x for name in self._written["inputs"] for x in self._operands if x.label.partition("[")[0] == name]

    @property
    def properties(self) -> dict[str, Any]:
        """The op's arguments, by field name. An optional one that is left out is not among them."""
        return {
            name: value
            for name, field in self._fields.items()
            if (value := getattr(self, name)) is not None
            and (isinstance(field.role, Argument) or (field.inline and isinstance(value, int)))
        }

    @cached_property
    def _written(self) -> Lists:
        with within(self.op_name):
            return write(self._complete_forms(), self._fields, self._values)

    def _arguments(self) -> dict[str, list[Any]]:
        return {kind: list(self._written[kind]) for kind in ARGUMENT_KINDS}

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
        copy = type(self)(**self._values | fields)
        vars(copy).update(_name=self._name, _stem=self._stem)
        return copy

    @property
    def _output_count(self) -> int:
        """The number of outputs. Unless an op says otherwise, -1 means one for each of its list of inputs."""
        if self._counted_by:
            return getattr(self, self._counted_by) or 0
        return self._num_outputs if self._num_outputs > 0 else sum(x.role.many for x in self._operands)

    def __getitem__(self, index: Any) -> Tensor:
        """Pick one of the op's outputs by its number, or index its first output as any tensor is indexed.

        Args:
            index: An output's number, which counts from the end if it is negative, or any other index that NumPy takes.

        Returns:
            For a number, the output, or the op itself if it has only one. Otherwise, an op for the indexed values.

        Raises:
            InvalidArgument: `index` holds several arrays, or is not an index.
            IndexOutOfRange: The op has no such output.
        """
        if not isinstance(index, numbers.Integral):
            return super().__getitem__(index)
        count = self._output_count
        if not -count <= int(index) < count:
            missing = f"{self.op_name} has {count} output(s), so there is no output {index}"
            raise IndexOutOfRange(f"{missing}; for a row, write x[{index}, ...]")
        return self if count == 1 else Output(actual(self), int(index) % count)

    def __iter__(self) -> Iterator[Tensor]:
        """Iterate over the op's outputs, as in `values, indices = TopK(x, 3)`."""
        return iter(self._outputs())

    def _outputs(self) -> list[Tensor]:
        count = self._output_count
        return [self] if count == 1 else [Output(actual(self), index) for index in range(count)]

    def __repr__(self) -> str:
        return render(self)


def _fields_of(op: type[Op]) -> dict[str, Field]:
    """The fields of the class and its bases, each with the role and the default that the nearest class gives it."""
    roles: dict[str, Input | Argument] = {}
    bases: list[Any] = [base for base in op.__mro__ if base not in Op.__mro__]
    for base in reversed(bases):
        roles |= _roles_in(base) if issubclass(base, Op) else {}
    return {
        name: Field(name, role, next((vars(base)[name] for base in bases if name in vars(base)), REQUIRED))
        for name, role in roles.items()
    }


@cache
def _roles_in(op: type) -> dict[str, Input | Argument]:
    roles = {}
    for name, annotation in inspect.get_annotations(op, eval_str=True).items():
        if NoneType in get_args(annotation):  # `Number | None`
            annotation = get_args(annotation)[0]
        if hasattr(annotation, "__metadata__"):
            roles[name] = annotation.__metadata__[0]
    return roles


class Variadic(Op):
    """An op on any number of `inputs`. Tensor fields that follow them may be given by position too."""

    _spreads_inputs = True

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
