import copy
import inspect
import json
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import frit
import numpy as np
import pytest

GREEDY = frit.ChatOptions(temperature=0, max_tokens=12)


def test_a_stream_joins_to_the_text(model):
    text, stream = model.chat("Hello", **GREEDY), model.stream_chat([{"content": "Hello"}], seed=None, **GREEDY)
    assert text and iter(stream) is stream
    assert "".join(stream) == stream.reply().text == text
    assert list(stream) == []
    assert pickle.loads(pickle.dumps(stream.reply())) == stream.reply()


def test_a_stream_can_be_left_and_can_outlive_its_model(models):
    with frit.Model(models / "tiny-chat") as model:
        next(model.stream_chat("Left early", temperature=0))
        text, stream = model.chat("Hello", **GREEDY), model.stream_chat("Hello", **GREEDY)
    assert "".join(stream) == text
    model.close()
    with pytest.raises(frit.InputError, match="the Model is closed"):
        model.chat("Hello")


def test_any_text_passes(model):
    text = "é\0😀 名前"
    assert model.detokenize(np.array(model.tokenize(text))) == text


def test_options_hold_lists_and_dicts(model):
    assert json.loads(model.chat("Hello", json_schema={"enum": [[1, None, True]]})) == [1, None, True]
    token = model.tokenize("a")[-1]
    assert model.stream_generate("a", logit_bias={token: 100}, max_tokens=2).reply().ids == [token, token]


def test_embedding_takes_a_column(models):
    model, texts = frit.Model(models / "tiny-embed"), ["a b", "c"]
    vectors = model.embed(texts)
    assert vectors.dtype == np.float32 and len(vectors) == 2
    np.testing.assert_array_equal(model.embed(np.array(texts, object)), vectors)


def test_threads_share_a_model(model):
    def chat(number):
        return model.chat(f"Count to {number}", **GREEDY)

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(chat, range(8))) == list(map(chat, range(8)))


def test_wrong_arguments_are_named(model):
    endless = []
    endless.append(endless)
    for arguments, complaint in [
        ({"temprature": 0}, "'temprature'; did you mean 'temperature'"),
        ({"temprature": None}, "'temprature'"),
        ({"temperature": "hot"}, "'temperature': must be a number"),
        ({"max_tokens": 2**70}, "'max_tokens'"),
        ({"system": "\ud800"}, "'system'.*surrogates"),
        ({"stop": {"a"}}, "'stop': cannot be of the type set"),
        ({"cancel": True}, "'cancel'"),
        ({"tools": endless}, "'tools'.*deep"),
    ]:
        with pytest.raises(frit.Error, match=complaint):
            model.chat("Hello", **arguments)


def test_errors_are_ordinary(tmp_path):
    with pytest.raises(FileNotFoundError, match="absent.frit"):
        frit.Model(tmp_path / "absent.frit")
    (tmp_path / "junk.frit").write_bytes(bytes(range(256)))
    with pytest.raises(ValueError, match="junk.frit") as caught:
        frit.verify(tmp_path / "junk.frit")
    assert caught.type is frit.FormatError


def test_an_option_whose_name_is_reserved(models, tmp_path):
    frit.bake(models / "tiny-chat", tmp_path / "both.frit", with_=[models / "tiny-embed"])
    assert {"chat", "embed"} <= set(frit.Model(tmp_path / "both.frit").tasks)


def test_errors_pickle_and_objects_say_that_they_do_not(model):
    for kind in frit.Error.__subclasses__():
        error = pickle.loads(pickle.dumps(kind("why")))
        assert (type(error), str(error)) == (kind, "why")
    for duplicate in [pickle.dumps, copy.copy]:
        with pytest.raises(TypeError, match="a Model cannot be pickled"):
            duplicate(model)


def test_help_lists_the_options():
    assert "\n    temperature:\n" in inspect.getdoc(frit.Model.chat)


def test_the_command_is_installed(model, models):
    def run(*arguments):
        return subprocess.run([f"{sys.prefix}/bin/frit", *arguments], capture_output=True, check=False, text=True)

    chat = run("chat", models / "tiny-chat", "Hello", "--temperature", "0", "--max-tokens", "12", "--json")
    assert json.loads(chat.stdout)["text"] == model.chat("Hello", **GREEDY)
    assert run("--version").stdout == f"frit {frit.version()}\n"
    assert (run("verify", models / "absent.frit").returncode, run("--wrong").returncode) == (1, 2)


def test_a_plugin_reads_a_model_that_frit_does_not_know(models):
    frit.load_plugin(models / "reference.so")
    assert frit.Model("bigram:abcd").chat("a") == "bcd"
