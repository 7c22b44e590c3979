"""Arrays on their way in and out. The native module imports this on first use, so the command starts without NumPy."""

from typing import Any, Protocol, TypeAlias

import ml_dtypes
import numpy as np
import numpy.typing as npt


class SupportsDLPack(Protocol):
    def __dlpack__(self) -> Any: ...


Array: TypeAlias = npt.NDArray[Any]
ArrayLike: TypeAlias = SupportsDLPack | npt.ArrayLike

BF16 = np.dtype(ml_dtypes.bfloat16)
NUMBERS = [np.dtype(code) for code in ["i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8"]]
DTYPES = {"bool": np.dtype(bool), "bf16": BF16} | {f"{dtype.kind}{8 * dtype.itemsize}": dtype for dtype in NUMBERS}


def export(value: Any) -> tuple[object, bool]:
    """A DLPack capsule, and whether it holds bfloat16 as integers, since NumPy exports only its own types."""
    if not hasattr(value, "__dlpack__"):
        value = np.asarray(value)
    try:
        return value.__dlpack__(max_version=(1, 0)), False
    except TypeError:
        # A producer from before DLPack had versions.
        return value.__dlpack__(), False
    except BufferError:
        if not isinstance(value, np.ndarray):
            raise
    if value.dtype == BF16:
        return value.view(np.uint16).__dlpack__(max_version=(1, 0)), True
    # DLPack cannot describe another byte order, or a field of a structured array.
    return value.astype(value.dtype.newbyteorder("=")).__dlpack__(max_version=(1, 0)), False


def view(memory: Any, dtype: str, shape: tuple[int, ...]) -> Array:
    return np.ndarray(shape, DTYPES[dtype], memory)
