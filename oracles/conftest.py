"""What every suite needs before its imports. `$LLAMA_CPP` names llama.cpp's source."""

import os
import sys
from pathlib import Path

# Every model is made on the spot.
os.environ["HF_HUB_OFFLINE"] = "1"

# The converter needs the `gguf` package of its own source tree.
LLAMA_CPP = Path(os.environ["LLAMA_CPP"])
sys.path[:0] = [str(LLAMA_CPP / "gguf-py"), str(LLAMA_CPP)]
