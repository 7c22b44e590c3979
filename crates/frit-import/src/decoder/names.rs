//! What each format calls the decoder's tensors, without `.weight` or `.bias`.

use crate::store::Store;

pub struct Names {
    pub embedding: String,
    pub norm: String,
    pub head: String,
    /// What comes before a layer's number.
    pub layers: String,
    pub parts: &'static Parts,
}

/// The names within a layer.
pub struct Parts {
    pub attention_norm: &'static str,
    pub query: &'static str,
    pub key: &'static str,
    pub value: &'static str,
    pub output: &'static str,
    pub mlp_norm: &'static str,
    pub gate: &'static str,
    pub up: &'static str,
    pub down: &'static str,
}

const CHECKPOINT: Parts = Parts {
    attention_norm: "input_layernorm",
    query: "self_attn.q_proj",
    key: "self_attn.k_proj",
    value: "self_attn.v_proj",
    output: "self_attn.o_proj",
    mlp_norm: "post_attention_layernorm",
    gate: "mlp.gate_proj",
    up: "mlp.up_proj",
    down: "mlp.down_proj",
};

const GGUF: Parts = Parts {
    attention_norm: "attn_norm",
    query: "attn_q",
    key: "attn_k",
    value: "attn_v",
    output: "attn_output",
    mlp_norm: "ffn_norm",
    gate: "ffn_gate",
    up: "ffn_up",
    down: "ffn_down",
};

impl Names {
    pub fn gguf() -> Self {
        let [embedding, norm, head, layers] = ["token_embd", "output_norm", "output", "blk"].map(String::from);
        Self { embedding, norm, head, layers, parts: &GGUF }
    }

    /// The names in a checkpoint. A multimodal one keeps its text model under a prefix of its own.
    pub fn checkpoint(store: &Store) -> Self {
        let before = |ending| store.names().find_map(|name| name.strip_suffix(ending));
        let root = before("embed_tokens.weight").unwrap_or("model.");
        let [embedding, norm, layers] = ["embed_tokens", "norm", "layers"].map(|name| format!("{root}{name}"));
        let head = format!("{}lm_head", before("lm_head.weight").unwrap_or_default());
        Self { embedding, norm, head, layers, parts: &CHECKPOINT }
    }

    pub fn in_layer(&self, layer: usize, part: &str) -> String {
        format!("{}.{layer}.{part}", self.layers)
    }

    /// Whether a tensor is part of the decoder, used or not.
    pub fn covers(&self, tensor: &str) -> bool {
        [&self.embedding, &self.norm, &self.head, &self.layers].iter().any(|name| tensor.starts_with(name.as_str()))
    }

    /// The tables of the embedding and of the head. They are one if they are equal, in which case
    /// the copy leaves `store`, or if the model is `tied` and has only one of them.
    pub fn tables(&self, tied: bool, store: &mut Store) -> (&str, &str) {
        let [embedding, head] = [&self.embedding, &self.head].map(|name| format!("{name}.weight"));
        if store.same(&embedding, &head) || tied && !store.has(&head) {
            store.retain(|name| name != head);
            (&self.embedding, &self.embedding)
        } else if tied && !store.has(&embedding) {
            (&self.head, &self.head)
        } else {
            (&self.embedding, &self.head)
        }
    }
}
