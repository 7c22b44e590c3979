"""A tiny decoder of each family and each of its settings, as `transformers` builds it."""

from copy import deepcopy
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText

VOCAB = 131

Settings = dict[str, Any]

SIZES = {
    "vocab_size": VOCAB,
    "hidden_size": 72,
    "intermediate_size": 110,
    "num_hidden_layers": 3,
    "num_attention_heads": 6,
    "num_key_value_heads": 2,
    "head_dim": 24,
    "max_position_embeddings": 256,
    "rms_norm_eps": 1e-3,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 64}
LLAMA3 = YARN | {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0}
EXPERTS = {"num_experts": 7, "num_experts_per_tok": 3, "moe_intermediate_size": 22, "norm_topk_prob": True}
WINDOWS = {"use_sliding_window": True, "sliding_window": 9, "max_window_layers": 1}


def rope(**parameters: Any) -> Settings:
    return {"rope_parameters": {"rope_type": "default", "rope_theta": 500.0} | parameters}


QWEN35 = rope(partial_rotary_factor=0.5, mrope_section=[2, 2, 2], mrope_interleaved=True) | {
    "layer_types": ["linear_attention", "full_attention", "linear_attention"],
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 6,
    "linear_key_head_dim": 10,
    "linear_value_head_dim": 14,
    "linear_conv_kernel_dim": 3,
}
GEMMA = {
    "num_hidden_layers": 7,
    "sliding_window": 9,
    "query_pre_attn_scalar": 24,
    "rope_parameters": {
        "full_attention": {"rope_type": "linear", "factor": 8.0, "rope_theta": 9000.0},
        "sliding_attention": {"rope_type": "default", "rope_theta": 70.0},
    },
}
GLM4V = rope(partial_rotary_factor=0.5, mrope_section=[2, 2, 2]) | {"hidden_size": 144}
GPT2 = {"n_embd": 70, "n_head": 5, "n_layer": 3, "n_positions": 80, "n_ctx": 80, "layer_norm_epsilon": 1e-3}
VISION = {"hidden_size": 16, "intermediate_size": 16, "depth": 1, "num_heads": 2, "out_hidden_size": 16}
SIGLIP = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}


def text(model_type: str, settings: Settings) -> Settings:
    return {"model_type": model_type} | SIZES | settings


def multimodal(model_type: str, settings: Settings, vision: Settings) -> Settings:
    return {"model_type": model_type, "text_config": SIZES | settings, "vision_config": vision}


CONVERTIBLE = {
    "llama": text("llama", rope() | {"attention_bias": True, "mlp_bias": True}),
    "llama-linear": text("llama", rope(rope_type="linear", factor=3.0) | {"tie_word_embeddings": True}),
    "llama-llama3": text("llama", rope(**LLAMA3)),
    "mistral": text("mistral", rope() | {"sliding_window": None}),
    "qwen2": text("qwen2", rope() | {"head_dim": 12}),
    "qwen3": text("qwen3", rope()),
    "qwen3-yarn": text("qwen3", rope(**YARN)),
    "qwen3-tuned-yarn": text("qwen3", rope(**YARN, beta_fast=4.0, beta_slow=0.5, attention_factor=1.3, truncate=False)),
    "qwen3-moe": text("qwen3_moe", rope() | EXPERTS),
    "qwen3.5": text("qwen3_5_text", QWEN35),
    "qwen3.5-vision": multimodal("qwen3_5", QWEN35, VISION),
    "glm4": text("glm4", rope(partial_rotary_factor=0.5)),
    "glm4-vision": multimodal("glm4v", GLM4V, VISION),
    "gemma3": text("gemma3_text", GEMMA | {"final_logit_softcapping": 3.0}),
    "gemma3-vision": multimodal("gemma3", GEMMA, SIGLIP),
    "gpt2": {"model_type": "gpt2", "vocab_size": VOCAB} | GPT2,
}
# The converter drops or refuses a setting of each of these.
MODELS = CONVERTIBLE | {
    "llama-gelu": text("llama", rope(**YARN, mscale=2.0, mscale_all_dim=0.5) | {"hidden_act": "gelu"}),
    "mistral-window": text("mistral", rope() | {"sliding_window": 9}),
    "qwen2-windows": text("qwen2", rope() | WINDOWS),
    "qwen3-biases": text("qwen3", rope() | {"attention_bias": True}),
    "qwen3-moe-mixed": text(
        "qwen3_moe", rope() | EXPERTS | WINDOWS | {"norm_topk_prob": False, "mlp_only_layers": [1]}
    ),
    "qwen3.5-biases": text("qwen3_5_text", QWEN35 | {"attention_bias": True}),
    "gemma3-scalar": text("gemma3_text", GEMMA | {"query_pre_attn_scalar": 11, "sliding_window_pattern": 2}),
    "gpt2-inner": CONVERTIBLE["gpt2"] | {"n_inner": 90, "tie_word_embeddings": False},
}


def make(settings: Settings) -> Any:
    """A model whose every parameter is random."""
    torch.manual_seed(0)
    kind = AutoModelForImageTextToText if "vision_config" in settings else AutoModelForCausalLM
    model = kind.from_config(
        AutoConfig.for_model(**deepcopy(settings)), attn_implementation="eager", experts_implementation="eager"
    ).eval()
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.add_(torch.randn_like(parameter) * (0.3 if parameter.ndim == 1 else parameter.shape[-1] ** -0.5))
        for key, parameter in model.named_parameters():
            if key.endswith("A_log"):
                # Slow enough for the memory to matter.
                parameter.uniform_(-4, 0)
    return model
