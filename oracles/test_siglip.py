"""SigLIP against transformers, from image files and texts.

pytest takes tiny random checkpoints. As a script it takes a trained one, and prints each cosine:

    python oracles/test_siglip.py google/siglip2-base-patch16-224 [--quant q8_0]
"""

import json
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pytest
import torch
from binary import FRIT, run
from PIL import Image, ImageDraw
from transformers import (
    AutoTokenizer,
    GemmaTokenizer,
    Siglip2Config,
    SiglipConfig,
    SiglipImageProcessorPil,
    SiglipModel,
    SiglipProcessor,
)
from transformers.image_utils import load_image

LONG = "the quick brown fox jumps over the lazy dog " * 9
TEXTS = [
    "a red circle and a blue square",
    "A Photo of TWO Cats.",
    "",
    " ein roter  Kreis ",
    "红色的圆",
    "and/or <b> c-d",
    LONG,
]
ORIENTATION = 0x0112


def draw(width: int, height: int) -> Image.Image:
    """A red circle and a blue square over thin lines, which show a wrong filter. No turn or flip leaves it alike."""
    picture = Image.linear_gradient("L").resize((width, height)).point(lambda it: 255 - it // 4).convert("RGB")
    pen, unit = ImageDraw.Draw(picture), min(width, height) / 10
    for left in range(0, width, 7):
        pen.line((left, height * 0.9, left, height), "green")
    pen.ellipse((unit, unit, 5 * unit, 5 * unit), "red")
    pen.rectangle((width - 4 * unit, height - 5 * unit, width - unit, height - 2 * unit), "blue")
    return picture


def pictures(folder: Path, sizes: list[tuple[int, int]]) -> list[Path]:
    """Each size as PNG and as JPEG, and then files as cameras and editors save them."""
    paths = []

    def add(name: str, picture: Image.Image, **options: Any) -> None:
        paths.append(folder / name)
        picture.save(paths[-1], **options)

    for width, height in sizes:
        for kind in ["png", "jpg"]:
            add(f"{width}x{height}.{kind}", draw(width, height))
    picture, exif = draw(320, 200), Image.Exif()
    exif[ORIENTATION] = 6
    add("turned.jpg", picture.transpose(Image.Transpose.ROTATE_90), exif=exif)
    add("grey.png", picture.convert("L"))
    add("palette.png", picture.quantize(16))
    picture.putalpha(Image.radial_gradient("L").resize(picture.size))
    add("transparent.png", picture)
    return paths


def seen(path: Path) -> Image.Image:
    """Upright, and over white. transformers would drop the alpha channel and show what it hides."""
    picture = Image.open(path)
    if picture.mode == "RGBA":
        return Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture).convert("RGB")
    upright: Image.Image = load_image(str(path))
    return upright


def reference(source: str, paths: list[Path]) -> tuple[Any, Any]:
    """The vectors of the images and then of the texts, and the probabilities."""
    model = SiglipModel.from_pretrained(source).eval()
    length = model.config.text_config.max_position_embeddings
    lower = [text.lower() for text in TEXTS]
    ids = AutoTokenizer.from_pretrained(source)(lower, padding="max_length", max_length=length, truncation=True)
    pixels = SiglipImageProcessorPil.from_pretrained(source)([seen(path) for path in paths], return_tensors="pt")
    with torch.no_grad():
        result = model(input_ids=torch.tensor(ids["input_ids"]), **pixels)
    return torch.cat([result.image_embeds, result.text_embeds]).numpy(), result.logits_per_image.sigmoid().numpy()


def embed(source: str, paths: list[Path], *flags: str) -> Any:
    result = run(FRIT, "embed", source, "--json", *flags, "--image", *paths, "--", *TEXTS)
    assert result.returncode == 0, result.stderr
    return np.array(json.loads(result.stdout), np.float32)


def save(folder: Path, side: int = 32, dtype: torch.dtype = torch.float32, **preprocessor: Any) -> str:
    torch.manual_seed(0)
    words = ["<pad>", "<eos>", "<bos>", "<unk>", "<mask>", "▁", "th", *"abcdefghijklmnopqrstuvwxyzAPTW"]
    vocab = {word: id for id, word in enumerate(words)}
    tokenizer = GemmaTokenizer(vocab, [("t", "h")], add_bos_token=False, add_eos_token=True, padding_side="right")
    shared = {"intermediate_size": 50, "num_hidden_layers": 2, "layer_norm_eps": 1e-3}
    text = {"hidden_size": 24, "num_attention_heads": 2, "projection_size": 36, "max_position_embeddings": 40}
    vision = {"hidden_size": 36, "num_attention_heads": 3, "image_size": side, "patch_size": 8}
    model = SiglipModel(SiglipConfig(text_config=shared | text | {"vocab_size": 64}, vision_config=shared | vision))
    for name, parameter in model.named_parameters():
        parameter.data.normal_(float("norm" in name and name.endswith("weight") or name == "logit_scale"), 0.2)
        parameter.data = parameter.data.to(dtype)
    model.save_pretrained(folder)
    config = folder / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"dtype": "float32"}))
    images = SiglipImageProcessorPil(size={"height": side, "width": side}, **preprocessor)
    SiglipProcessor(images, tokenizer).save_pretrained(folder)
    return str(folder)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"side": 37, "image_mean": [0.4, 0.5, 0.6], "image_std": [0.2, 0.3, 0.4], "rescale_factor": 0.003},
        {"do_normalize": False},
        {"do_rescale": False, "image_mean": 100.0, "image_std": 90.0},
        {"dtype": torch.bfloat16},
    ],
)
def test_the_same_pixels_give_the_same_numbers(tmp_path: Path, settings: dict[str, Any]) -> None:
    source, side = save(tmp_path, **settings), settings.get("side", 32)
    paths = [tmp_path / f"{index}.png" for index in range(3)]
    for index, path in enumerate(paths):
        Image.fromarray(np.random.default_rng(index).integers(0, 256, (side, side, 3), np.uint8)).save(path)
    vectors, probabilities = reference(source, paths)
    np.testing.assert_allclose(embed(source, paths), vectors, rtol=0, atol=1e-4, strict=True)
    np.testing.assert_allclose(embed(source, paths, "--probabilities"), probabilities, rtol=0, atol=1e-4, strict=True)


@pytest.mark.parametrize("resample", range(4))
def test_files_are_seen_upright_in_rgb_and_resized_alike(tmp_path: Path, resample: int) -> None:
    source, paths = save(tmp_path, resample=resample), pictures(tmp_path, [(20, 13), (100, 75), (90, 301)])
    cosines = (embed(source, paths) * reference(source, paths)[0]).sum(1)
    assert cosines.min() > 0.999, dict(zip(paths, cosines, strict=False))


def test_naflex_is_refused_by_name(tmp_path: Path) -> None:
    Siglip2Config().save_pretrained(tmp_path)
    result = run(FRIT, "embed", tmp_path, "a cat")
    assert result.returncode == 1 and "NaFlex" in result.stderr, result.stderr


def main(source: str, *flags: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        paths = pictures(Path(folder), [(224, 224), (97, 61), (640, 480), (500, 1333), (4000, 3000)])
        cosines = (embed(source, paths, *flags) * reference(source, paths)[0]).sum(1)
    for name, cosine in zip([path.name for path in paths] + TEXTS, cosines, strict=True):
        print(f"{cosine:.6f}  {name[:40]!r}")
    sys.exit(0 if cosines.min() >= 0.999 else "a cosine is below 0.999")


if __name__ == "__main__":
    main(*sys.argv[1:])
