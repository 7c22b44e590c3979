"""What the four examples must print, from NumPy and the command line: expected.py FRIT MODELS."""

import json
import subprocess
import sys

import numpy as np
from numpy.typing import ArrayLike

X, TARGET = np.array([[1, 2], [3, -4]]), np.array([[0.5, 0, -0.5], [0, 0.5, 0.25]])
W = np.array([[0.1, 0.2], [-0.3, 0.4], [0.5, -0.6]])


def show(label: str, numbers: ArrayLike) -> None:
    print(f"{label}:", *(f"{number:.4f}" for number in np.ravel(numbers)))


def layer(weight: np.ndarray) -> np.ndarray:
    return np.tanh(X @ weight.T + 0.5)


def main(frit: str, models: str) -> None:
    def run(*arguments: str) -> str:
        return subprocess.run([frit, *arguments], check=True, stdout=subprocess.PIPE, text=True).stdout

    show("y", layer(W))
    show("slope", (1 - layer(W) ** 2) @ W)
    print("error: unknown input 'xs'; did you mean 'x'?")

    weight, velocity, losses = W, np.zeros_like(W), []
    for _ in range(50):
        y = layer(weight)
        losses.append(np.mean((y - TARGET) ** 2))
        velocity = 0.9 * velocity + (2 * (y - TARGET) * (1 - y**2) / y.size).T @ X
        weight = weight - 0.05 * velocity
    show("first loss", losses[0])
    show("last loss", losses[-1])
    show("weight", weight)

    print("tasks: run")
    show("y", layer(W))

    question = ["What is the capital of France?", "--temperature", "0", "--max-tokens", "8", "--json"]
    reply = json.loads(run("chat", f"{models}/chat.frit", *question))["text"]
    print(f"reply: {reply}\nstream: {reply}")
    vectors = np.array(json.loads(run("embed", f"{models}/embed.frit", "A cat sleeps.", "A kitten naps.", "--json")))
    print("shape:", *vectors.shape)
    show("vector", vectors[0, :4])


if __name__ == "__main__":
    main(*sys.argv[1:])
