//! What each format calls the decoder's tensors, without `.weight` or `.bias`.

use crate::store::Store;

pub struct Names {
    pub embedding: String,
    pub positions: String,
    pub norm: String,
    pub head: String,
    /// What comes before a layer's number.
    pub layers: String,
}

/// The names within a layer. A file has either a fused tensor, such as `qkv`, or its parts.
#[derive(Clone, Copy, Debug)]
pub struct Parts {
    pub mixer_norm: &'static str,
    pub qkv: &'static str,
    pub query: &'static str,
    pub query_gate: &'static str,
    pub key: &'static str,
    pub value: &'static str,
    pub query_norm: &'static str,
    pub key_norm: &'static str,
    pub output: &'static str,
    pub mixer_post_norm: &'static str,
    pub mlp_norm: &'static str,
    pub gate_up: &'static str,
    pub gate: &'static str,
    pub up: &'static str,
    pub down: &'static str,
    pub mlp_post_norm: &'static str,
    pub experts: ExpertParts,
    pub delta: DeltaParts,
}

#[derive(Clone, Copy, Debug)]
pub struct ExpertParts {
    pub router: &'static str,
    pub gate_up: &'static str,
    pub gate: &'static str,
    pub up: &'static str,
    pub down: &'static str,
}

/// `step_bias` and `rate` are whole names.
#[derive(Clone, Copy, Debug)]
pub struct DeltaParts {
    pub qkv_gate: &'static str,
    pub qkv: &'static str,
    pub gate: &'static str,
    pub beta_alpha: &'static str,
    pub beta: &'static str,
    pub alpha: &'static str,
    pub step_bias: &'static str,
    pub rate: &'static str,
    pub convolution: &'static str,
    pub norm: &'static str,
    pub output: &'static str,
}

impl Parts {
    pub const CHECKPOINT: Self = Self {
        mixer_norm: "input_layernorm",
        qkv: "self_attn.qkv_proj",
        query: "self_attn.q_proj",
        query_gate: "self_attn.gate_proj",
        key: "self_attn.k_proj",
        value: "self_attn.v_proj",
        query_norm: "self_attn.q_norm",
        key_norm: "self_attn.k_norm",
        output: "self_attn.o_proj",
        mixer_post_norm: "post_self_attn_layernorm",
        mlp_norm: "post_attention_layernorm",
        gate_up: "mlp.gate_up_proj",
        gate: "mlp.gate_proj",
        up: "mlp.up_proj",
        down: "mlp.down_proj",
        mlp_post_norm: "post_mlp_layernorm",
        experts: ExpertParts {
            router: "mlp.gate",
            gate_up: "mlp.experts.gate_up_proj",
            gate: "mlp.experts.gate_proj",
            up: "mlp.experts.up_proj",
            down: "mlp.experts.down_proj",
        },
        delta: DeltaParts {
            qkv_gate: "linear_attn.in_proj_qkv_z",
            qkv: "linear_attn.in_proj_qkv",
            gate: "linear_attn.in_proj_z",
            beta_alpha: "linear_attn.in_proj_b_a",
            beta: "linear_attn.in_proj_b",
            alpha: "linear_attn.in_proj_a",
            step_bias: "linear_attn.dt_bias",
            rate: "linear_attn.A_log",
            convolution: "linear_attn.conv1d",
            norm: "linear_attn.norm",
            output: "linear_attn.out_proj",
        },
    };

    pub const GGUF: Self = Self {
        mixer_norm: "attn_norm",
        qkv: "attn_qkv",
        query: "attn_q",
        query_gate: "attn_q_gate",
        key: "attn_k",
        value: "attn_v",
        query_norm: "attn_q_norm",
        key_norm: "attn_k_norm",
        output: "attn_output",
        mixer_post_norm: "post_attention_norm",
        mlp_norm: "ffn_norm",
        gate_up: "ffn_gate_up",
        gate: "ffn_gate",
        up: "ffn_up",
        down: "ffn_down",
        mlp_post_norm: "post_ffw_norm",
        experts: ExpertParts {
            router: "ffn_gate_inp",
            gate_up: "ffn_gate_up_exps",
            gate: "ffn_gate_exps",
            up: "ffn_up_exps",
            down: "ffn_down_exps",
        },
        delta: DeltaParts {
            qkv_gate: "attn_qkv_gate",
            qkv: "attn_qkv",
            gate: "attn_gate",
            beta_alpha: "ssm_beta_alpha",
            beta: "ssm_beta",
            alpha: "ssm_alpha",
            step_bias: "ssm_dt.bias",
            rate: "ssm_a",
            convolution: "ssm_conv1d",
            norm: "ssm_norm",
            output: "ssm_out",
        },
    };
}

impl Names {
    pub fn gguf() -> Self {
        Self::under("", ["token_embd", "position_embd", "output_norm", "blk"], "output".into())
    }

    /// The names in a checkpoint. A multimodal one keeps its text model under a prefix of its own.
    pub fn checkpoint(store: &Store) -> Self {
        let before = |ending| store.names().find_map(|name| name.strip_suffix(ending));
        let head = format!("{}lm_head", before("lm_head.weight").unwrap_or_default());
        if let Some(root) = before("wpe.weight") {
            return Self::under(root, ["wte", "wpe", "ln_f", "h"], head);
        }
        let root = before("embed_tokens.weight").unwrap_or("model.");
        Self::under(root, ["embed_tokens", "embed_positions", "norm", "layers"], head)
    }

    fn under(root: &str, names: [&str; 4], head: String) -> Self {
        let [embedding, positions, norm, layers] = names.map(|name| format!("{root}{name}"));
        Self { embedding, positions, norm, head, layers }
    }

    /// The number of the layer that a tensor is in.
    pub fn layer_of(&self, tensor: &str) -> Option<usize> {
        tensor.strip_prefix(&self.layers)?.split('.').nth(1)?.parse().ok()
    }

    pub fn in_layer(&self, layer: usize, part: &str) -> String {
        format!("{}.{layer}.{part}", self.layers)
    }

    /// Whether a tensor is part of the decoder, used or not.
    pub fn covers(&self, tensor: &str) -> bool {
        [&self.embedding, &self.positions, &self.norm, &self.head, &self.layers]
            .iter()
            .any(|name| tensor.starts_with(name.as_str()))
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
