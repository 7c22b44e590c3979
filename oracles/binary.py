"""The binary under test, which `$FRIT` names, and running it."""

import json
import os
import subprocess
from pathlib import Path
from typing import Any

FRIT = Path(os.environ.get("FRIT", "target/debug/frit")).resolve()
EXAMPLES = FRIT.parent / "examples"


def run(*command: object) -> subprocess.CompletedProcess[str]:
    words = [str(word) for word in command]
    return subprocess.run(words, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False)


def succeed(*command: object) -> str:
    done = run(*command)
    assert done.returncode == 0, done.stderr
    return done.stdout


def frit(*arguments: object) -> Any:
    """What one of its commands gives as JSON."""
    return json.loads(succeed(FRIT, *arguments, "--json"))
