"""Each family of encoders, and each part of a pipeline, against sentence-transformers."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import pytest
import torch
from binary import frit
from safetensors.torch import load_file, save_file
from sentence_transformers import CrossEncoder, SentenceTransformer
from sentence_transformers.sentence_transformer.modules import Dense, Dropout, Normalize, Pooling, Transformer
from tokenizers.pre_tokenizers import ByteLevel
from transformers import (
    AutoConfig,
    AutoModel,
    AutoModelForMaskedLM,
    AutoModelForSequenceClassification,
    AutoTokenizer,
    BertTokenizer,
    RobertaTokenizer,
    XLMRobertaTokenizer,
)

TOLERANCE = 1e-4
FAMILIES = ["bert", "roberta", "xlm-roberta"]
WIDTH = 36
LONG = "the quick brown fox jumps over the lazy dog"
TEXTS = ["a cat", "", LONG, " Dogs  BARK ", "café 猫", "a <pad> b [SEP] </s>", "ab"]
POOLINGS = ["lasttoken", "cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean"]


def tokenizer(family: str) -> Any:
    """Letters are tokens. BERT's tokenizer puts them in lower case, and the others do not."""
    letters, control = list("abcdefghijklmnopqrstuvwxyz"), ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
    if family == "bert":
        words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "the", *letters, *("##" + it for it in letters)]
        return BertTokenizer({word: id for id, word in enumerate(words)}, model_max_length=24)
    if family == "roberta":
        words = [*control, *sorted(ByteLevel.alphabet()), "he"]
        return RobertaTokenizer({word: id for id, word in enumerate(words)}, [("h", "e")], model_max_length=24)
    return XLMRobertaTokenizer([(word, -1.0) for word in [*control, "▁", "▁the", *letters]], model_max_length=24)


def save(folder: Path, family: str, auto: Any = AutoModel, **settings: Any) -> str:
    torch.manual_seed(0)
    words = tokenizer(family)
    config = AutoConfig.for_model(
        family,
        vocab_size=len(words),
        hidden_size=WIDTH,
        intermediate_size=50,
        num_hidden_layers=2,
        num_attention_heads=3,
        max_position_embeddings=40,
        type_vocab_size=2 if family == "bert" else 1,
        layer_norm_eps=1e-3,
        **settings,
    )
    model = auto.from_config(config)
    for name, parameter in model.named_parameters():
        parameter.data.normal_(float(name.endswith("LayerNorm.weight")), 0.2)
    model.save_pretrained(folder)
    words.save_pretrained(folder)
    return str(folder)


def assert_agree(found: Any, wanted: Any) -> None:
    np.testing.assert_allclose(np.array(found, np.float32), np.asarray(wanted), rtol=0, atol=TOLERANCE, strict=True)


@pytest.mark.parametrize("auto", [AutoModel, AutoModelForMaskedLM])
@pytest.mark.parametrize("family", FAMILIES)
def test_a_bare_encoder_gives_the_mean(tmp_path: Path, family: str, auto: Any) -> None:
    folder = save(tmp_path, family, auto)
    assert_agree(frit("embed", folder, *TEXTS), SentenceTransformer(folder).encode(TEXTS))


@pytest.mark.parametrize("include_prompt", [True, False])
@pytest.mark.parametrize("family", FAMILIES)
def test_poolings_and_prompts(tmp_path: Path, family: str, include_prompt: bool) -> None:
    modules = [Transformer(save(tmp_path / "bare", family)), Pooling(WIDTH, POOLINGS, include_prompt)]
    prompts = {"query": "ask ", "document": "the doc "}
    model = SentenceTransformer(modules=modules, prompts=prompts, default_prompt_name="document")
    model.save(str(tmp_path), create_model_card=False)
    assert_agree(frit("embed", tmp_path, *TEXTS), model.encode(TEXTS))
    assert_agree(frit("embed", tmp_path, *TEXTS, "--prompt-name", "query"), model.encode(TEXTS, prompt_name="query"))
    assert_agree(frit("embed", tmp_path, *TEXTS, "--prompt", ""), model.encode(TEXTS, prompt=""))


def test_stages_after_pooling(tmp_path: Path) -> None:
    modules = [Transformer(save(tmp_path / "bare", "bert", hidden_act="gelu_new")), Pooling(WIDTH, "cls")]
    modules += [Dense(WIDTH, 20), Dropout(), Dense(20, 30, bias=False, activation_function=torch.nn.GELU())]
    model = SentenceTransformer(modules=[*modules, Normalize()], truncate_dim=7)
    model.save(str(tmp_path), create_model_card=False)
    (tmp_path / "in.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in TEXTS))
    frit("embed", tmp_path, "-i", tmp_path / "in.jsonl", "-o", tmp_path / "out.npy")
    assert_agree(np.load(tmp_path / "out.npy"), model.encode(TEXTS))


@pytest.mark.parametrize("family", FAMILIES)
def test_the_files_of_early_releases(tmp_path: Path, family: str) -> None:
    folder = save(tmp_path, family)
    classes = {"": "Transformer", "1_Pooling": "Pooling", "2_Normalize": "Normalize"}
    files = {
        "modules.json": [
            {"idx": index, "name": str(index), "path": path, "type": f"sentence_transformers.models.{name}"}
            for index, (path, name) in enumerate(classes.items())
        ],
        "sentence_bert_config.json": {"max_seq_length": 30, "do_lower_case": True},
        "1_Pooling/config.json": {
            "word_embedding_dimension": WIDTH,
            "pooling_mode_mean_tokens": True,
            "pooling_mode_cls_token": False,
            "pooling_mode_max_tokens": True,
        },
    }
    (tmp_path / "1_Pooling").mkdir()
    for name, contents in files.items():
        (tmp_path / name).write_text(json.dumps(contents))
    wanted = SentenceTransformer(folder).encode(TEXTS)
    weights = load_file(tmp_path / "model.safetensors")
    old = {
        name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): weights[name] for name in weights
    }
    save_file(old | {"embeddings.position_ids": torch.arange(40)[None]}, tmp_path / "new")
    (tmp_path / "new").replace(tmp_path / "model.safetensors")
    assert_agree(frit("embed", folder, *TEXTS), wanted)


@pytest.mark.parametrize("family", FAMILIES)
def test_reranking_cuts_the_longer_text_first(tmp_path: Path, family: str) -> None:
    folder = save(tmp_path, family, AutoModelForSequenceClassification, num_labels=1)
    model, texts = CrossEncoder(folder), [*TEXTS, "abcdefg hijklmn", LONG[::-1]]
    for query in ["who", "who jumps over what", LONG]:
        assert_agree(frit("rerank", folder, query, *texts), model.predict([(query, text) for text in texts]))


def test_a_reranker_keeps_its_activation_wherever_it_was_saved(tmp_path: Path) -> None:
    places = [
        {"sbert_ce_default_activation_function": "torch.nn.modules.linear.Identity"},
        {"sentence_transformers": {"activation_fn": "torch.nn.modules.activation.Tanh"}},
    ]
    auto = AutoModelForSequenceClassification
    folders = [save(tmp_path / str(index), "bert", auto, num_labels=1, **place) for index, place in enumerate(places)]
    saved = CrossEncoder(folders[1], activation_fn=torch.nn.SiLU(), prompts={"a": "ask "}, default_prompt_name="a")
    saved.save(str(tmp_path), create_model_card=False)
    for folder in [*folders, str(tmp_path)]:
        assert_agree(frit("rerank", folder, "who", *TEXTS), CrossEncoder(folder).predict([("who", it) for it in TEXTS]))


@pytest.mark.parametrize("auto", [AutoModel, AutoModelForSequenceClassification])
@pytest.mark.parametrize("family", FAMILIES)
def test_run_takes_what_a_tokenizer_gives(tmp_path: Path, family: str, auto: Any) -> None:
    folder = save(tmp_path, family, auto, num_labels=3)
    inputs = AutoTokenizer.from_pretrained(folder)(["a cat", "b"], ["naps", "c"], padding=True, return_tensors="pt")
    save_file(dict(inputs), tmp_path / "in")
    frit("run", folder, "-i", tmp_path / "in", "-o", tmp_path / "out")
    with torch.no_grad():
        found, wanted = load_file(tmp_path / "out"), auto.from_pretrained(folder)(**inputs)
    if auto is AutoModel:
        assert_agree(found["last_hidden_state"].numpy(), wanted.last_hidden_state * inputs.attention_mask[..., None])
    else:
        assert_agree(found["logits"].numpy(), wanted.logits)
