"""Sentences, and recordings of espeak-ng saying them."""

import re
import subprocess
import wave
from pathlib import Path

import numpy as np

RATE = 16_000
SENTENCES = [
    "The morning train was late because of snow in the mountains.",
    "Please put the green bottle on the table by the window.",
    "My brother is learning to play the piano, but he never practices.",
    "What time does the library open on Saturday?",
    "We walked along the river until it was too dark to see.",
    "A good teacher asks more questions than she answers.",
    "The computer stopped working in the middle of the night.",
    "Nobody in the village remembers who built the old bridge.",
    "If it rains tomorrow, the game will be played next week.",
    "Thank you for the beautiful flowers and the kind letter.",
]
PEOPLE = ["The doctor", "My sister", "Our teacher", "The captain", "A student", "His mother", "The president"]
DEEDS = ["found", "wanted", "painted", "remembered", "described", "discovered", "opened", "delivered", "protected"]
THINGS = ["a yellow bicycle", "the broken window", "an empty bottle", "the little garden", "a beautiful picture"]
THINGS += ["the old piano", "an enormous table", "the wooden bridge"]
TIMES = ["on Monday morning", "after the meeting", "during the winter", "before breakfast", "late in the evening"]


def say(text: str) -> np.ndarray:
    spoken = subprocess.run(
        ["espeak-ng", "-v", "en-us", "-s", "150", "--stdout", text], check=True, capture_output=True
    )
    resample = ["sox", "-D", "-t", "wav", "-", "-r", str(RATE), "-t", "s16", "-", "gain", "-3"]
    return np.frombuffer(subprocess.run(resample, input=spoken.stdout, check=True, capture_output=True).stdout, "<i2")


def story(seconds: float) -> tuple[list[str], np.ndarray]:
    """Sentences that all differ, one straight after another, until they last so long."""
    sentences: list[str] = []
    sounds: list[np.ndarray] = []
    while sum(map(len, sounds)) < seconds * RATE:
        sentences.append(" ".join(part[len(sounds) % len(part)] for part in (PEOPLE, DEEDS, THINGS, TIMES)) + ".")
        sounds.append(say(sentences[-1]))
    return sentences, np.concatenate(sounds)


def save(path: Path, samples: np.ndarray) -> Path:
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, RATE, 0, "NONE", ""))
        file.writeframes(samples.astype("<i2").tobytes())
    return path


def words(text: str) -> list[str]:
    return re.findall(r"[\w']+", text.lower())
