use std::path::Path;

use frit_quant::Format;
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;
use serde_json::{Value, json};

use super::{Gguf, Parameter, Parameters, tokenizer};

/// Parts of a checkpoint's tensor names, and what GGUF has in their place.
const GGUF_NAMES: [(&str, &str); 10] = [
    ("model.embed_tokens", "token_embd"),
    ("model.norm", "output_norm"),
    ("lm_head", "output"),
    ("model.layers", "blk"),
    ("input_layernorm", "attn_norm"),
    ("post_attention_layernorm", "ffn_norm"),
    ("self_attn.o_", "attn_output_"),
    ("self_attn.", "attn_"),
    ("mlp.", "ffn_"),
    ("_proj", ""),
];

/// A Llama model whose every parameter is random. Its checkpoint and its GGUF file are one model.
#[derive(Clone, Copy, Debug)]
pub struct Llama {
    /// Decides the weights.
    pub seed: u64,
    /// Layers.
    pub layers: usize,
    /// The width of the residual stream.
    pub width: usize,
    /// The width inside an MLP.
    pub mlp_width: usize,
    /// Query heads.
    pub heads: usize,
    /// Key and value heads.
    pub kv_heads: usize,
    /// The width of a head.
    pub head_dim: usize,
    /// The most tokens in a sequence.
    pub context: usize,
    /// Whether the embedding table is also the head.
    pub tied: bool,
    /// Whether the layers' projections have biases.
    pub biases: bool,
    /// How many tokens attention sees. A model with a window is a Mistral.
    pub window: Option<usize>,
}

impl Default for Llama {
    fn default() -> Self {
        Self {
            seed: 1,
            layers: 2,
            width: 96,
            mlp_width: 160,
            heads: 6,
            kv_heads: 2,
            head_dim: 32,
            context: 1024,
            tied: false,
            biases: false,
            window: None,
        }
    }
}

impl Llama {
    /// Tokens in the vocabulary.
    pub const VOCAB: usize = tokenizer::SIZE;
    /// The base of the rotation frequencies.
    pub const ROPE_THETA: f64 = 5000.0;
    /// What norms add to the mean square.
    pub const EPSILON: f64 = 1.0 / 1024.0;

    /// The parameters, under a checkpoint's names.
    pub fn parameters(&self) -> Parameters {
        let mut rng = ChaCha8Rng::seed_from_u64(self.seed);
        let mut parameters = Parameters::new();
        let mut add = |name: String, shape: &[usize], mean: f32, spread: f32| {
            parameters.insert(name, Parameter::random(&mut rng, shape, mean, spread));
        };
        let Self { width, mlp_width, .. } = *self;
        let (queries, keys) = (self.heads * self.head_dim, self.kv_heads * self.head_dim);
        // Keeps the size of a projection's input.
        let spread = |columns: usize| (3.0 / columns as f32).sqrt();
        add("model.embed_tokens.weight".into(), &[Self::VOCAB, width], 0.0, 2.0 * spread(width));
        add("model.norm.weight".into(), &[width], 1.0, 0.5);
        for layer in (0..self.layers).map(|layer| format!("model.layers.{layer}")) {
            add(format!("{layer}.input_layernorm.weight"), &[width], 1.0, 0.5);
            add(format!("{layer}.post_attention_layernorm.weight"), &[width], 1.0, 0.5);
            for (name, rows, columns) in [
                ("self_attn.q", queries, width),
                ("self_attn.k", keys, width),
                ("self_attn.v", keys, width),
                ("self_attn.o", width, queries),
                ("mlp.gate", mlp_width, width),
                ("mlp.up", mlp_width, width),
                ("mlp.down", width, mlp_width),
            ] {
                add(format!("{layer}.{name}_proj.weight"), &[rows, columns], 0.0, spread(columns));
                if self.biases {
                    add(format!("{layer}.{name}_proj.bias"), &[rows], 0.0, 0.3);
                }
            }
        }
        if !self.tied {
            add("lm_head.weight".into(), &[Self::VOCAB, width], 0.0, 2.0 * spread(width));
        }
        parameters
    }

    /// The contents of `config.json`.
    pub fn config(&self) -> Value {
        json!({
            "model_type": if self.window.is_some() { "mistral" } else { "llama" },
            "vocab_size": Self::VOCAB,
            "num_hidden_layers": self.layers,
            "hidden_size": self.width,
            "intermediate_size": self.mlp_width,
            "num_attention_heads": self.heads,
            "num_key_value_heads": self.kv_heads,
            "head_dim": self.head_dim,
            "max_position_embeddings": self.context,
            "tie_word_embeddings": self.tied,
            "attention_bias": self.biases,
            "mlp_bias": self.biases,
            "sliding_window": self.window,
            "hidden_act": "silu",
            "rms_norm_eps": Self::EPSILON,
            "rope_theta": Self::ROPE_THETA,
            "eos_token_id": tokenizer::EOS,
        })
    }

    /// Writes the config, the weights, the tokenizer and its chat template into `folder`.
    pub fn write_checkpoint(&self, folder: &Path) {
        super::write_checkpoint(folder, &self.config(), &self.parameters());
    }

    /// Writes the model as a GGUF file of `f32` weights.
    pub fn write_gguf(&self, path: &Path) {
        self.gguf().write(path);
    }

    /// What [`write_gguf`](Self::write_gguf) writes.
    pub fn gguf(&self) -> Gguf {
        let mut types = vec![1; Self::VOCAB];
        types[..tokenizer::CONTROL.len()].fill(3);
        types[Self::VOCAB - 1] = 4;
        let metadata = json!({
            "general.architecture": "llama",
            "general.name": "Tiny Llama",
            "general.license": "cc0-1.0",
            "llama.block_count": self.layers,
            "llama.embedding_length": self.width,
            "llama.feed_forward_length": self.mlp_width,
            "llama.context_length": self.context,
            "llama.attention.head_count": self.heads,
            "llama.attention.head_count_kv": self.kv_heads,
            "llama.attention.key_length": self.head_dim,
            "llama.attention.value_length": self.head_dim,
            "llama.attention.sliding_window": self.window,
            "llama.attention.layer_norm_rms_epsilon": Self::EPSILON,
            "llama.rope.dimension_count": self.head_dim,
            "llama.rope.freq_base": Self::ROPE_THETA,
            "tokenizer.ggml.model": "gpt2",
            "tokenizer.ggml.pre": "gpt-2",
            "tokenizer.ggml.tokens": tokenizer::tokens(),
            "tokenizer.ggml.token_type": types,
            "tokenizer.ggml.merges": tokenizer::MERGES,
            "tokenizer.ggml.eos_token_id": tokenizer::EOS,
            "tokenizer.chat_template": tokenizer::TEMPLATE,
        });
        let Value::Object(mut metadata) = metadata else { unreachable!() };
        metadata.retain(|_, value| !value.is_null());
        let tensors = self.parameters().into_iter().map(|(name, parameter)| {
            let rotated = name.contains("q_proj") || name.contains("k_proj");
            let name = GGUF_NAMES.iter().fold(name, |name, (part, in_gguf)| name.replace(part, in_gguf));
            (name, if rotated { self.pair_rows(parameter) } else { parameter })
        });
        Gguf { metadata, tensors: tensors.collect(), format: Format::F32 }
    }

    /// Interleaves the two halves of each head's rows, as GGUF rotates neighbours.
    fn pair_rows(&self, Parameter { shape, values }: Parameter) -> Parameter {
        let rows: Vec<_> = values.chunks(values.len() / shape[0]).collect();
        let dim = self.head_dim;
        let paired = rows.chunks(dim).flat_map(|head| (0..dim).flat_map(move |at| head[at % 2 * dim / 2 + at / 2]));
        Parameter { shape, values: paired.copied().collect() }
    }
}
