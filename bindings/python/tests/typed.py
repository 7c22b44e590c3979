"""What a type checker must see. It is never run, and each `ignore` fails under `--strict` unless it hides an error."""

from typing import assert_type

import frit
import numpy as np


def tasks(model: frit.Model) -> None:
    assert_type(model.chat([{"role": "user", "content": "Hello"}], temperature=0), str)
    assert_type(list(model.stream_chat("Hello")), list[str])
    assert_type(model.stream_generate("Once").reply().ids, list[int])
    model.chat("Hello", temprature=0)  # type: ignore[call-arg]
    model.chat("Hello", temperature="hot")  # type: ignore[arg-type]


def operators(x: frit.Value) -> None:
    assert_type(1 - x @ np.eye(2) / 2.5, frit.Value)
    assert_type((x == 1) & (x < -x), frit.Value)
    _ = x + "1"  # type: ignore[arg-type]
