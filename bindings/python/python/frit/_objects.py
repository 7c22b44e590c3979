"""What the generated classes derive from."""

from __future__ import annotations

from typing import TYPE_CHECKING, Generic, NoReturn, Self, TypeVar

if TYPE_CHECKING:
    from . import Cancel
    from ._native import Handle

T = TypeVar("T")


class Object:
    """Something that lives in the native library, until it is closed or no longer referred to."""

    __slots__ = ("__weakref__", "_handle")
    _handle: Handle

    def __init__(self) -> None:
        raise TypeError(f"a {type(self).__name__} is only ever the result of a method")

    @classmethod
    def _adopt(cls, handle: Handle) -> Self:
        self = cls.__new__(cls)
        self._handle = handle
        return self

    def close(self) -> None:
        """Frees it. A call that is under way finishes, and later ones raise `InputError`."""
        self._handle.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> NoReturn:
        raise TypeError(f"a {type(self).__name__} cannot be pickled or copied; make it in the process that uses it")


class Stream(Object, Generic[T]):
    """An iterator over what is still being made. Closing it, or dropping it, ends the work."""

    __slots__ = ("_cancel",)

    def _heeding(self, cancel: Cancel | None) -> Self:
        self._cancel = cancel
        return self

    def _next(self) -> T | None:
        raise NotImplementedError

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> T:
        element = self._next()
        if element is None:
            raise StopIteration
        return element
