use std::path::Path;

use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;
use serde_json::{Value, json};

use super::{Llama, Parameter, Parameters};

/// The default [`Llama`], changed into a model of another family. Every parameter is random.
#[derive(Clone, Copy, Debug)]
pub enum Variant {
    /// Qwen3-MoE: each token chooses three of five experts.
    Experts,
    /// Qwen3.5: a delta net, then gated attention.
    Hybrid,
    /// Gemma 3: a layer with a window, then one without.
    Gemma,
    /// GPT-2, with a table of 400 positions.
    Gpt2,
}

type Shapes = Vec<(String, Vec<usize>)>;

impl Variant {
    /// All of them.
    pub const ALL: [Self; 4] = [Self::Experts, Self::Gemma, Self::Gpt2, Self::Hybrid];

    /// The contents of `config.json`.
    pub fn config(self) -> Value {
        let changes = match self {
            Self::Experts => json!({
                "model_type": "qwen3_moe", "num_experts": 5, "num_experts_per_tok": 3, "moe_intermediate_size": 64,
                "norm_topk_prob": true,
            }),
            Self::Hybrid => json!({
                "model_type": "qwen3_5_text", "full_attention_interval": 2, "linear_conv_kernel_dim": 4,
                "linear_num_key_heads": 2, "linear_key_head_dim": 20,
                "linear_num_value_heads": 4, "linear_value_head_dim": 24,
            }),
            Self::Gemma => json!({"model_type": "gemma3_text", "sliding_window": 37, "sliding_window_pattern": 2}),
            Self::Gpt2 => {
                return json!({
                    "model_type": "gpt2", "vocab_size": Llama::VOCAB, "n_embd": 96, "n_head": 3, "n_layer": 1,
                    "n_positions": 400,
                });
            }
        };
        let mut config = Llama::default().config();
        changes.as_object().into_iter().flatten().for_each(|(key, value)| config[key] = value.clone());
        config
    }

    /// The parameters, under a checkpoint's names.
    pub fn parameters(self) -> Parameters {
        let (mut parameters, mut rng) = (Llama::default().parameters(), ChaCha8Rng::seed_from_u64(2));
        parameters.retain(|name, _| match self {
            Self::Experts => !name.contains(".mlp."),
            Self::Hybrid => !name.contains(".0.self_attn."),
            Self::Gemma => true,
            Self::Gpt2 => false,
        });
        for (name, shape) in self.own_shapes() {
            let (mean, spread) = match shape[..] {
                [_] if name.ends_with("A_log") => (-2.0, 2.0),
                [_] if name.ends_with("weight") => (1.0, 0.5),
                [_, .., columns] => (0.0, (3.0 / columns as f32).sqrt()),
                _ => (0.0, 0.3),
            };
            parameters.insert(name, Parameter::random(&mut rng, &shape, mean, spread));
        }
        parameters
    }

    /// Writes the config, the weights, the tokenizer and its chat template into `folder`.
    pub fn write_checkpoint(self, folder: &Path) {
        super::write_checkpoint(folder, &self.config(), &self.parameters());
    }

    /// The parameters that Llama lacks, or has in another shape.
    fn own_shapes(self) -> Shapes {
        let mut shapes = Shapes::new();
        let mut add = |name: &str, shape: &[usize]| shapes.push((name.into(), shape.to_vec()));
        if let Self::Gpt2 = self {
            add("wte.weight", &[Llama::VOCAB, 96]);
            add("wpe.weight", &[400, 96]);
            let norms = ["ln_f", "h.0.ln_1", "h.0.ln_2"].map(|name| (name, &[96][..]));
            let attention = [("h.0.attn.c_attn", &[96, 288][..]), ("h.0.attn.c_proj", &[96, 96])];
            let mlp = [("h.0.mlp.c_fc", &[96, 384][..]), ("h.0.mlp.c_proj", &[384, 96])];
            for (name, shape) in norms.into_iter().chain(attention).chain(mlp) {
                add(&format!("{name}.weight"), shape);
                add(&format!("{name}.bias"), &shape[shape.len() - 1..]);
            }
            return shapes;
        }
        for layer in 0..2 {
            let mut add = |name: &str, shape: &[usize]| add(&format!("model.layers.{layer}.{name}"), shape);
            match self {
                Self::Experts => {
                    add("mlp.gate.weight", &[5, 96]);
                    add("mlp.experts.gate_up_proj", &[5, 128, 96]);
                    (0..5).for_each(|expert| add(&format!("mlp.experts.{expert}.down_proj.weight"), &[96, 64]));
                }
                Self::Hybrid if layer == 0 => {
                    for (name, rows) in [("in_proj_qkv", 176), ("in_proj_z", 96), ("in_proj_a", 4), ("in_proj_b", 4)] {
                        add(&format!("linear_attn.{name}.weight"), &[rows, 96]);
                    }
                    add("linear_attn.conv1d.weight", &[176, 1, 4]);
                    add("linear_attn.dt_bias", &[4]);
                    add("linear_attn.A_log", &[4]);
                    add("linear_attn.norm.weight", &[24]);
                    add("linear_attn.out_proj.weight", &[96, 96]);
                    continue;
                }
                Self::Hybrid => add("self_attn.q_proj.weight", &[384, 96]),
                _ => ["pre", "post"].iter().for_each(|at| add(&format!("{at}_feedforward_layernorm.weight"), &[96])),
            }
            add("self_attn.q_norm.weight", &[32]);
            add("self_attn.k_norm.weight", &[32]);
        }
        shapes
    }
}
