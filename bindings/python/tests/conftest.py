import os
from pathlib import Path

import frit
import pytest


@pytest.fixture(scope="session")
def models():
    return Path(os.environ["MODELS"])


@pytest.fixture(scope="session")
def model(models):
    return frit.Model(models / "tiny-chat")


@pytest.fixture
def graph():
    return frit.Graph()
