"""Images in a chat, against `transformers`: the processor's prompt, and the model's tokens and log-probabilities.

As a script, it does the same with a trained checkpoint: `python oracles/test_smolvlm.py FOLDER [IMAGE_SIZE]`.
"""

import base64
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pytest
import torch
from binary import FRIT
from PIL import Image, ImageDraw
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import AutoConfig, AutoModelForImageTextToText, Idefics3Processor, PreTrainedTokenizerFast
from transformers.models.idefics3.image_processing_pil_idefics3 import Idefics3ImageProcessorPil

SIDE = 32
TEMPLATE = (
    "{% for m in messages %}{{ m.role }}:{% for part in m.content %}{% if part.type == 'text' %}{{ part.text }}"
    "{% elif part.type == 'image' %}<image>{% endif %}{% endfor %}<end_of_utterance>\n{% endfor %}assistant:"
)

Parts = list[str | Image.Image]


def write(folder: Path, family: str, **processing: Any) -> None:
    alphabet = [*sorted(pre_tokenizers.ByteLevel.alphabet()), "ĊĊ"]
    bpe = Tokenizer(models.BPE({token: index for index, token in enumerate(alphabet)}, [("Ċ", "Ċ")]))
    bpe.pre_tokenizer, bpe.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    bpe.add_special_tokens(["<image>", "<fake_token_around_image>", "<global-img>", "<end_of_utterance>"])
    sizes = {"size": {"longest_edge": 3 * SIDE}, "max_image_size": {"longest_edge": SIDE}}
    images = Idefics3ImageProcessorPil(**sizes, image_mean=[0.4, 0.5, 0.6], image_std=[0.2, 0.3, 0.4], **processing)
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=bpe)
    Idefics3Processor(images, tokenizer, image_seq_len=16, chat_template=TEMPLATE).save_pretrained(folder)

    shared = {"intermediate_size": 56, "num_hidden_layers": 2, "num_attention_heads": 4}
    text = {"model_type": "llama", "hidden_size": 48, "vocab_size": len(tokenizer), "eos_token_id": None}
    config = AutoConfig.for_model(
        family,
        text_config=shared | text,
        vision_config=shared | {"hidden_size": 24, "image_size": SIDE, "patch_size": 4},
        scale_factor=2,
        image_token_id=bpe.token_to_id("<image>"),
        pad_token_id=0,
    )
    torch.manual_seed(0)
    model = AutoModelForImageTextToText.from_config(config)
    for name, parameter in model.named_parameters():
        parameter.data.normal_(1.0 if "norm" in name and name.endswith("weight") else 0.0, 0.2)
    model.save_pretrained(folder)


def noise(width: int, height: int) -> Image.Image:
    return Image.fromarray(np.random.default_rng(width).integers(0, 256, (height, width, 3), np.uint8))


def frit(folder: Path, parts: Parts, tokens: int, size: int | None) -> Any:
    with tempfile.TemporaryDirectory() as scratch:
        png, chat = Path(scratch, "image.png"), Path(scratch, "chat.json")

        def part(given: str | Image.Image) -> Any:
            if isinstance(given, str):
                return {"type": "text", "text": given}
            given.save(png)
            url = "data:image/png;base64," + base64.b64encode(png.read_bytes()).decode()
            return {"type": "image_url", "image_url": {"url": url}}

        chat.write_text(json.dumps([{"role": "user", "content": [part(given) for given in parts]}]))
        flags = ["--max-tokens", str(tokens), "--logprobs", "0", "--kv", "f32"]
        flags += ["--image-size", str(size)] if size else []
        return json.loads(subprocess.check_output([FRIT, "chat", folder, "--conversation", chat, *flags]))


def compare(folder: Path, parts: Parts, tokens: int, size: int | None = None) -> tuple[str, float]:
    """Checks the prompt and the greedy tokens, and returns the text and the largest error of a log-probability."""
    tokenizer = PreTrainedTokenizerFast.from_pretrained(folder)
    settings, _ = Idefics3Processor.get_processor_dict(folder)
    images = Idefics3ImageProcessorPil.from_pretrained(folder, **({"size": {"longest_edge": size}} if size else {}))
    processor = Idefics3Processor(images, tokenizer, settings["image_seq_len"], settings["chat_template"])
    content = [{"type": "text", "text": part} if isinstance(part, str) else {"type": "image"} for part in parts]
    prompt = processor.apply_chat_template([{"role": "user", "content": content}], add_generation_prompt=True)
    shown = [part for part in parts if not isinstance(part, str)]
    inputs = processor(text=prompt, images=shown or None, return_tensors="pt")
    model = AutoModelForImageTextToText.from_pretrained(folder, dtype=torch.float32)
    out = model.generate(**inputs, max_new_tokens=tokens, output_logits=True, return_dict_in_generate=True)

    got, prompt_ids = frit(folder, parts, tokens, size), inputs["input_ids"][0].tolist()
    assert got["prompt_ids"] == prompt_ids
    assert got["ids"] == out.sequences[0, len(prompt_ids) :].tolist()
    expected = torch.cat(out.logits).log_softmax(1).max(1).values.tolist()
    return got["text"], max(abs(token["logprob"] - peer) for token, peer in zip(got["logprobs"], expected, strict=True))


@pytest.mark.parametrize("family", ["idefics3", "smolvlm"])
def test_the_same_pixels_give_the_same_reply(tmp_path: Path, family: str) -> None:
    write(tmp_path, family)
    assert compare(tmp_path, ["No image"], 8)[1] < 1e-4
    assert compare(tmp_path, ["This", noise(SIDE, SIDE), "and", noise(SIDE, SIDE).rotate(90), "?"], 8, SIDE)[1] < 1e-4


@pytest.mark.parametrize("processing", [{}, {"resample": 3}, {"do_image_splitting": False}], ids=str)
def test_tiles_are_the_processors(tmp_path: Path, processing: dict[str, Any]) -> None:
    write(tmp_path, "idefics3", **processing)
    # Resizing may round a pixel the other way.
    assert compare(tmp_path, [noise(96, 64), noise(50, 149), "Which?", noise(300, 1)], 4)[1] < 1e-2
    assert compare(tmp_path, [noise(101, 67), "What?"], 4, 50)[1] < 1e-2


def drawing() -> Image.Image:
    image = Image.new("RGB", (512, 512), "white")
    draw = ImageDraw.Draw(image)
    draw.ellipse((40, 156, 240, 356), fill="red")
    draw.rectangle((290, 166, 470, 346), fill="blue")
    return image


if __name__ == "__main__":
    edge = int(sys.argv[2]) if sys.argv[2:] else 512
    print(*compare(Path(sys.argv[1]), [drawing(), "Describe the shapes and their colors."], 48, edge), sep="\n")
