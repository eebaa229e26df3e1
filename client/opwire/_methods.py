"""Writing a method once for both clients. It returns a `Call`, and its object's session sends that."""

import inspect
from collections.abc import Callable, Coroutine
from functools import wraps
from typing import Any, Concatenate, ParamSpec, Protocol, TypeVar, cast, get_args, overload

from opwire._calls import Call
from opwire._sessions import AsyncSession, Session

P = ParamSpec("P")
T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)


class _Blocking(Protocol):
    """An object whose methods return their results."""

    _session: Session


class _Awaited(Protocol):
    """An object whose methods are awaited."""

    _session: AsyncSession


class Method(Protocol[P, T_co]):
    """What a type checker sees of a method that `sends`."""

    @overload
    def __get__(self, instance: _Blocking, owner: Any = None) -> Callable[P, T_co]: ...
    @overload
    def __get__(self, instance: _Awaited, owner: Any = None) -> Callable[P, Coroutine[Any, Any, T_co]]: ...
    @overload
    def __get__(self, instance: None, owner: Any) -> Callable[..., Any]: ...


def sends(build: Callable[Concatenate[Any, P], Call[T]]) -> Method[P, T]:
    """Turns a method that returns a call into one that sends the call and returns its result."""

    @wraps(build)
    def method(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> Any:
        return self._session.send(build(self, *args, **kwargs))

    signature = inspect.signature(build)  # `help` shows the result's type, and not the call's
    vars(method)["__signature__"] = signature.replace(return_annotation=get_args(signature.return_annotation)[0])
    return cast(Method[P, T], method)


def awaited(cls: type[T]) -> type[T]:
    """Makes an `async def` of each method that `sends` in the class's base."""

    def define(name: str, method: Callable[..., Any]) -> None:
        @wraps(method)
        async def coroutine(*args: Any, **kwargs: Any) -> Any:
            return await method(*args, **kwargs)

        setattr(cls, name, coroutine)

    for name, member in vars(cls.__base__).items():
        if hasattr(member, "__wrapped__"):
            define(name, member)
    return cls
