"""What the examples share: `y = tanh(x.linear(weight) + 0.5)`, and numbers for it."""

import frit
import numpy as np
from numpy.typing import ArrayLike

X = np.array([[1, 2], [3, -4]], np.float32)
W = np.array([[0.1, 0.2], [-0.3, 0.4], [0.5, -0.6]], np.float32)


def layer(graph: frit.Graph) -> tuple[frit.Value, frit.Value]:
    x = graph.input("x", "f32", ["rows", 2])
    weight = graph.param("weight", "f32", [3, 2])
    return x, (x.linear(weight) + 0.5).tanh()


def show(label: str, numbers: ArrayLike) -> None:
    print(f"{label}:", *(f"{number:.4f}" for number in np.ravel(numbers)))
