"""Python's operators on the values of a graph. They mean what they do in NumPy, but no type is ever promoted."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn, TypeAlias

from ._native import call
from ._objects import Object

if TYPE_CHECKING:
    from . import Value
    from ._arrays import SupportsDLPack

Operator: TypeAlias = "Callable[[Any, Value | float | SupportsDLPack], Value]"


def _operand(x: Value, other: Any) -> Value | None:
    """A number takes the type of `x`. An array keeps its own, and becomes a constant."""
    if isinstance(other, Operators):
        return other  # type: ignore[return-value]
    if hasattr(other, "__dlpack__"):
        return x.graph.constant(other)
    # NumPy's scalars.
    number = other.item() if hasattr(other, "item") else other
    if isinstance(number, int) and abs(number) >= 2**53 and not _is_float(x):
        # `like` takes a float, which would round it.
        return x.like(0).add(number)
    return x.like(float(number)) if isinstance(number, int | float) else None


def _operator(build: Callable[[Value, Value], Value]) -> Operator:
    def apply(x: Value, other: object) -> Value:
        y = _operand(x, other)
        return NotImplemented if y is None else build(x, y)

    return apply


def _row(name: str) -> Callable[[Value, Value], Value]:
    return lambda x, y: call(f"Value.{name}", x, y)


def _both_ways(build: Callable[[Value, Value], Value]) -> tuple[Operator, Operator]:
    return _operator(build), _operator(lambda x, y: build(y, x))


def _is_float(x: Value) -> bool:
    return x.dtype.startswith(("f", "bf"))


def _true_divide(x: Value, y: Value) -> Value:
    if not _is_float(x):
        raise TypeError(f"/ needs floats, not {x.dtype}; cast the value, or use //")
    return x.div(y)


def _is_rounded_up(rest: Value, y: Value) -> Value:
    """Where the quotient that is rounded toward zero, and leaves `rest`, is above Python's, which is rounded down."""
    return (rest != 0) & ((rest < 0) ^ (y < 0))


def _floor_divide(x: Value, y: Value) -> Value:
    rest = x.rem(y)
    # The rest is taken off first, since `x / y` may round up to a whole number. By zero, the rest is NaN.
    quotient = (y == 0).select(x / y, ((x - rest) / y).round()) if _is_float(x) else x.div(y)
    return quotient - _is_rounded_up(rest, y).cast(x.dtype)


def _modulo(x: Value, y: Value) -> Value:
    rest = x.rem(y)
    return _is_rounded_up(rest, y).select(rest + y, rest)


class Operators(Object):
    __slots__ = ()

    # Makes NumPy leave `array + value` to the value.
    __array_ufunc__ = None
    __hash__ = Object.__hash__

    __add__, __radd__ = _both_ways(_row("add"))
    __sub__, __rsub__ = _both_ways(_row("sub"))
    __mul__, __rmul__ = _both_ways(_row("mul"))
    __truediv__, __rtruediv__ = _both_ways(_true_divide)
    __floordiv__, __rfloordiv__ = _both_ways(_floor_divide)
    __mod__, __rmod__ = _both_ways(_modulo)
    __pow__, __rpow__ = _both_ways(_row("pow"))
    __matmul__, __rmatmul__ = _both_ways(_row("matmul"))
    __and__, __rand__ = _both_ways(_row("bit_and"))
    __or__, __ror__ = _both_ways(_row("bit_or"))
    __xor__, __rxor__ = _both_ways(_row("bit_xor"))
    __lshift__, __rlshift__ = _both_ways(_row("shift_left"))
    __rshift__, __rrshift__ = _both_ways(_row("shift_right"))
    __lt__, __gt__ = _both_ways(_row("less"))
    __le__, __ge__ = _both_ways(_row("less_equal"))
    __eq__ = _operator(_row("equal"))  # type: ignore[assignment]
    __ne__ = _operator(lambda x, y: ~x.equal(y))  # type: ignore[assignment]

    def __neg__(self) -> Value:
        return call("Value.neg", self)

    def __abs__(self) -> Value:
        return call("Value.abs", self)

    def __invert__(self) -> Value:
        return call("Value.bit_not", self)

    def __bool__(self) -> NoReturn:
        raise TypeError("a value has no elements until its graph runs; use &, |, ~ and select")

    def __repr__(self: Any) -> str:
        return f"<frit.Value {self.dtype}[{', '.join(map(str, self.shape))}]>"
