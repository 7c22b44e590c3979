"""Writes acoustic.onnx and vocab.json of facebook/wav2vec2-base-960h into a folder."""

import shutil
import sys
from pathlib import Path

import torch
from huggingface_hub import hf_hub_download
from transformers import Wav2Vec2ForCTC

MODEL = "facebook/wav2vec2-base-960h"


class Acoustic(torch.nn.Module):
    """The model, after its feature extractor's normalization and before a log-softmax, which spares the program both."""

    def __init__(self) -> None:
        super().__init__()
        self.model = Wav2Vec2ForCTC.from_pretrained(MODEL)

    def forward(self, samples: torch.Tensor) -> torch.Tensor:
        centred = samples - samples.mean(-1, keepdim=True)
        normalized = centred / (centred.square().mean(-1, keepdim=True) + 1e-7).sqrt()
        return self.model(normalized).logits.log_softmax(-1)


def main(folder: Path) -> None:
    shutil.copyfile(hf_hub_download(MODEL, "vocab.json"), folder / "vocab.json")
    torch.onnx.export(
        Acoustic().eval(),
        (torch.zeros(1, 16000),),
        folder / "acoustic.onnx",
        input_names=["samples"],
        output_names=["logprobs"],
        dynamic_shapes=({1: "samples"},),
        verbose=False,
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
