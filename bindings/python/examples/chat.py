"""chat.py CHAT EMBED: asks one model a question, and has another embed two texts."""

import sys

import frit
from layer import show

model = frit.Model(sys.argv[1])
question = "What is the capital of France?"
print("reply:", model.chat(question, temperature=0, max_tokens=8))
print("stream: ", end="")
for piece in model.stream_chat(question, temperature=0, max_tokens=8):
    print(piece, end="", flush=True)
print()

vectors = frit.Model(sys.argv[2]).embed(["A cat sleeps.", "A kitten naps."])
print("shape:", *vectors.shape)
show("vector", vectors[0, :4])
