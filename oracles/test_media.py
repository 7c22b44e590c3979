"""Sound as ffmpeg decodes it, images as Pillow does, and the routes of sound through OpenAI's official client."""

import io
import json
import os
import re
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import openai
import pytest
from binary import EXAMPLES, FRIT
from numpy.typing import NDArray
from PIL import Image, ImageOps

DECODE = EXAMPLES / "decode"
WHISPER, VOICE = "openai/whisper-tiny", "en_US-ljspeech-medium"
SECONDS = 3

Samples = NDArray[np.float32]


def run(*command: Any, stdin: bytes = b"") -> bytes:
    done = subprocess.run([str(part) for part in command], input=stdin, capture_output=True, check=False)
    if done.returncode != 0:
        assert done.returncode == 1, done.stderr
        raise ValueError(done.stderr.decode())
    return done.stdout


def ffmpeg(*arguments: Any, stdin: bytes = b"") -> bytes:
    return run("ffmpeg", "-v", "error", "-y", *arguments, stdin=stdin)


def chirps(rate: int, channels: int) -> Samples:
    """A rising tone in each channel, so that a shift in time shows. The length fills no whole packet."""
    time = np.arange(SECONDS * rate + 37)[:, None] / rate
    fade = np.clip(20 * np.minimum(time, SECONDS - time), 0, 1)
    return (0.4 * fade * np.sin(2 * np.pi * time * (200 + 90 * np.arange(channels) + 300 * time))).astype("<f4")


def encode(path: Path | str, rate: int, channels: int, options: str = "") -> bytes:
    source = ["-f", "f32le", "-ar", rate, "-ac", channels, "-i", "-"]
    return ffmpeg(*source, *options.split(), path, stdin=chirps(rate, channels).tobytes()) or Path(path).read_bytes()


def hear(source: Path | bytes, rate: int) -> Samples:
    name, stdin = ("-", source) if isinstance(source, bytes) else (source, b"")
    return np.frombuffer(run(DECODE, "sound", name, rate, stdin=stdin), "<f4")


@pytest.mark.parametrize(
    ("name", "rate", "channels", "options", "error"),
    [
        ("a.wav", 48000, 6, "-c:a pcm_s24le", 1e-6),
        ("a.wav", 96000, 2, "-c:a pcm_f32le", 1e-6),
        ("a.wav", 8000, 1, "-c:a pcm_mulaw", 1e-2),
        ("a.flac", 44100, 2, "", 1e-6),
        ("a.oga", 16000, 1, "-c:a flac", 1e-6),
        ("a.ogg", 44100, 2, "-c:a libvorbis", 1e-2),
        ("a.mp3", 44100, 2, "", 2e-2),
        ("a.mp3", 16000, 1, "-q:a 2", 2e-2),
        ("a.m4a", 44100, 2, "", 2e-2),
        ("a.m4a", 22050, 1, "-movflags +faststart", 2e-2),
        ("a.m4a", 48000, 2, "-c:a alac", 1e-6),
    ],
)
def test_sound_has_its_own_length_and_time(
    tmp_path: Path, name: str, rate: int, channels: int, options: str, error: float
) -> None:
    contents, wanted = encode(tmp_path / name, rate, channels, options), chirps(rate, channels).mean(1)
    found = hear(tmp_path / name, rate)
    assert np.array_equal(found, hear(contents, rate))
    # An MP4 states its length in milliseconds.
    assert 0 <= len(wanted) - len(found) <= (rate // 1000 if name == "a.m4a" else 0)
    assert np.std(found - wanted[: len(found)]) < error


@pytest.mark.parametrize(
    "kind", ["wav", "flac", "mp3", "adts", "ogg", "webm -c:a libvorbis", "ipod -movflags empty_moov"]
)
def test_what_was_written_to_a_pipe_is_read_to_its_end(tmp_path: Path, kind: str) -> None:
    contents = encode("-", 22050, 1, f"-q:a 3 -f {kind}")
    (tmp_path / "saved").write_bytes(contents)
    wanted = np.frombuffer(ffmpeg("-i", "-", "-f", "f32le", "-", stdin=contents), "<f4")
    for found in [hear(contents, 22050), hear(tmp_path / "saved", 22050)]:
        assert len(chirps(22050, 1)) <= len(found) <= len(wanted) + 1024
        assert np.sum(found**2) == pytest.approx(np.sum(wanted**2), rel=1e-3)


def test_the_wavs_that_sox_and_espeak_write_to_a_pipe() -> None:
    raw = chirps(16000, 2)
    wave = run("sox", *["-t", "f32", "-r", "16000", "-c", "2", "-", "-b", "24", "-t", "wav", "-"], stdin=raw.tobytes())
    np.testing.assert_allclose(hear(wave, 16000), raw.mean(1), atol=1e-6)
    wave = run("espeak-ng", "--stdout", "hello")
    assert np.array_equal(hear(wave, 22050), np.frombuffer(wave[44:], "<i2") / 32768)


@pytest.mark.parametrize("art", [320, 900])
def test_an_mp3_behind_cover_art_is_resampled(tmp_path: Path, art: int) -> None:
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (art, art, 3), np.uint8)).save(tmp_path / "art.png")
    contents = encode(tmp_path / "a.mp3", 44100, 2, f"-i {tmp_path}/art.png -map 0 -map 1 -c:v copy")
    assert len(contents) > 300_000
    for found in [hear(tmp_path / "a.mp3", 16000), hear(contents, 16000)]:
        assert len(found) == np.ceil(len(chirps(44100, 2)) * 16000 / 44100)
        assert np.std(found - chirps(16000, 2).mean(1)[: len(found)]) < 2e-2


def test_the_sound_of_a_film(tmp_path: Path) -> None:
    encode(tmp_path / "a.mp4", 16000, 1, f"-f lavfi -i color=size=16x16:duration={SECONDS + 1} -c:v mpeg4")
    assert np.std(hear(tmp_path / "a.mp4", 16000)[:48000] - chirps(16000, 1)[:48000, 0]) < 2e-2


@pytest.mark.parametrize("name", ["a.mp3", "a.ogg"])
def test_joined_files_are_read_to_the_end(tmp_path: Path, name: str) -> None:
    (tmp_path / "twice").write_bytes(2 * encode(tmp_path / name, 16000, 1))
    assert 0 <= len(hear(tmp_path / "twice", 16000)) - 2 * len(chirps(16000, 1)) < 2000


@pytest.mark.parametrize("name", ["a.wav", "a.flac", "a.mp3", "a.ogg", "a.m4a"])
def test_a_file_with_a_part_missing_is_refused(tmp_path: Path, name: str) -> None:
    contents = encode(tmp_path / name, 44100, 2, "-page_duration 200000" if name == "a.ogg" else "")
    start, end = len(contents) * 6 // 10, len(contents) * 8 // 10
    for damaged in [contents[:start], contents[:start] + contents[end:]]:
        (tmp_path / name).write_bytes(damaged)
        for source in [tmp_path / name, damaged]:
            with pytest.raises(ValueError, match="cut short|damaged"):
                hear(source, 16000)


@pytest.mark.parametrize("name", ["a.opus", "a.webm"])
def test_opus_is_refused_by_name(tmp_path: Path, name: str) -> None:
    with pytest.raises(ValueError, match="Opus"):
        hear(encode(tmp_path / name, 48000, 1, "-c:a libopus"), 16000)


def picture(width: int = 61, height: int = 47) -> Image.Image:
    coarse = np.random.default_rng(0).integers(0, 256, (4, 5, 4), np.uint8)
    return Image.fromarray(coarse).resize((width, height), Image.Resampling.BILINEAR)


def check_pixels(wanted: Image.Image, levels: int, *arguments: Any) -> None:
    found = Image.open(io.BytesIO(run(DECODE, "image", *arguments)))
    assert found.size == wanted.size
    assert np.abs(np.asarray(found, int) - np.asarray(wanted, int)).max() <= levels


@pytest.mark.parametrize(
    ("ending", "modes"),
    [("png", "1 L LA P RGBA"), ("gif", "P"), ("bmp", "P RGB"), ("webp", "RGB RGBA"), ("jpg", "L RGB CMYK")],
)
def test_an_image_is_rgb_over_white(tmp_path: Path, ending: str, modes: str) -> None:
    for mode in modes.split():
        picture().convert(mode).save(path := tmp_path / f"a.{ending}", progressive=mode == "RGB")
        saved = Image.open(path).convert("RGBA")
        wanted = Image.alpha_composite(Image.new("RGBA", saved.size, "white"), saved).convert("RGB")
        # JPEG leaves the rounding, and the scaling of its colour planes, to the decoder.
        check_pixels(wanted, 4 if ending == "jpg" else 1, path)


@pytest.mark.parametrize(("ending", "levels"), [("jpg", 4), ("png", 0), ("webp", 0)])
def test_every_orientation(tmp_path: Path, ending: str, levels: int) -> None:
    for orientation in range(1, 9):
        exif = Image.Exif()
        exif[0x0112] = orientation
        picture().convert("RGB").save(path := tmp_path / f"a.{ending}", exif=exif, lossless=True)
        check_pixels(ImageOps.exif_transpose(Image.open(path)), levels, path)


@pytest.mark.parametrize("name", ["Nearest", "Bilinear", "Bicubic", "Lanczos"])
def test_resizing_is_pillows(tmp_path: Path, name: str) -> None:
    # Hard edges overshoot the most.
    image = Image.fromarray(255 * np.random.default_rng(0).integers(0, 2, (120, 90, 3), np.uint8))
    image.save(tmp_path / "a.png")
    for size in [(224, 224), (45, 60), (64, 64), (60, 60), (200, 7), (7, 200), (90, 33), (1, 1), (135, 180)]:
        wanted = image.resize(size, Image.Resampling[name.upper()])
        check_pixels(wanted, 0 if name == "Nearest" else 2, tmp_path / "a.png", *size, name)


@pytest.fixture(scope="module")
def client() -> Iterator[openai.OpenAI]:
    online = {name: value for name, value in os.environ.items() if name != "HF_HUB_OFFLINE"}
    command = [str(FRIT), "serve", WHISPER, VOICE, "--port", "0", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=online) as server:
        try:
            assert server.stdout
            url = json.loads(server.stdout.readline())["url"]
            yield openai.OpenAI(base_url=f"{url}/v1", api_key="unused", max_retries=0)
        finally:
            server.kill()


def say(client: openai.OpenAI, **options: Any) -> bytes:
    options = {"voice": "alloy", "extra_body": {"noise": 0}} | options
    return client.audio.speech.create(model=VOICE, input="Good morning. The weather is fine today.", **options).read()


@pytest.mark.filterwarnings("ignore:deprecated")
def test_what_the_server_says_it_hears(client: openai.OpenAI) -> None:
    wave = say(client)
    upload: Any = {
        "model": WHISPER,
        "file": ("a.mp3", ffmpeg("-i", "-", *["-ar", "44100", "-f", "mp3", "-"], stdin=wave)),
    }
    heard = client.audio.transcriptions.create(
        **upload, language="en", temperature=0, response_format="verbose_json", timestamp_granularities=["segment"]
    )
    assert re.findall(r"\w+", heard.text.lower()) == ["good", "morning", "the", "weather", "is", "fine", "today"]
    assert heard.duration == pytest.approx(len(hear(wave, 16000)) / 16000, abs=0.1)
    assert heard.segments and 0 <= heard.segments[0].start < heard.segments[-1].end <= heard.duration
    assert "weather" in client.audio.translations.create(**upload).text

    # ffmpeg reads the subtitles, and writes them as they were.
    subtitles = client.audio.transcriptions.create(**upload, language="en", response_format="srt")
    assert "weather" in subtitles
    assert ffmpeg(*["-f", "srt", "-i", "-", "-f", "srt", "-"], stdin=subtitles.encode()).decode() == subtitles


def test_bare_samples_are_at_24_khz(client: openai.OpenAI) -> None:
    with client.audio.speech.with_streaming_response.create(
        model=VOICE, voice="nova", input="Hello there.", response_format="pcm", speed=1.5, extra_body={"noise": 0}
    ) as reply:
        found = np.frombuffer(b"".join(reply.iter_bytes()), "<i2") / 32768
    wave = client.audio.speech.create(
        model=VOICE, voice="nova", input="Hello there.", speed=1.5, extra_body={"noise": 0}
    )
    np.testing.assert_allclose(found, hear(wave.read(), 24000), atol=2e-4)


def test_what_is_not_implemented_is_refused_by_name(client: openai.OpenAI) -> None:
    for name, value in {"response_format": "mp3", "instructions": "Whisper it.", "stream_format": "sse"}.items():
        with pytest.raises(openai.BadRequestError) as refusal:
            say(client, **{name: value})
        assert refusal.value.param == name
    refused: dict[str, Any] = {"timestamp_granularities": ["word"], "include": ["logprobs"], "stream": True}
    for name, value in refused.items():
        with pytest.raises(openai.BadRequestError) as refusal:
            client.audio.transcriptions.create(model=WHISPER, file=("a.wav", b"RIFF"), **{name: value})
        assert refusal.value.param == name
