//! A BERT of two layers, with a WordPiece vocabulary of single letters.

use std::path::Path;

use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;
use serde_json::{Map, Value, json};

use super::{Parameter, Parameters, write, write_safetensors};

const CONTROL: [&str; 4] = ["[PAD]", "[UNK]", "[CLS]", "[SEP]"];
const MLP_WIDTH: usize = 96;

/// What follows the encoder.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Bert {
    /// Mean pooling, and normalizing.
    Embedder,
    /// A classifier with one label.
    Reranker,
}

impl Bert {
    /// The length of a vector.
    pub const WIDTH: usize = 64;
    /// The most tokens in a sequence. Each letter is one.
    pub const POSITIONS: usize = 32;

    /// Writes the model as sentence-transformers saves it.
    pub fn write_checkpoint(self, folder: &Path) {
        let letters = ('a'..='z').flat_map(|letter| [letter.to_string(), format!("##{letter}")]);
        let tokens = CONTROL.map(String::from).into_iter().chain(letters);
        let vocab: Map<String, Value> = tokens.zip((0..).map(|id: u32| id.into())).collect();
        let config = json!({
            "model_type": "bert", "vocab_size": vocab.len(), "hidden_size": Self::WIDTH, "num_hidden_layers": 2,
            "num_attention_heads": 4, "intermediate_size": MLP_WIDTH, "max_position_embeddings": Self::POSITIONS,
            "architectures": [if self == Self::Reranker { "BertForSequenceClassification" } else { "BertModel" }],
            "id2label": {"0": "relevant"},
        });
        let tokenizer = json!({
            "version": "1.0",
            "normalizer": {
                "type": "BertNormalizer", "clean_text": true, "handle_chinese_chars": true, "lowercase": false,
            },
            "pre_tokenizer": {"type": "BertPreTokenizer"},
            "post_processor": {"type": "BertProcessing", "cls": ["[CLS]", 2], "sep": ["[SEP]", 3]},
            "model": {
                "type": "WordPiece", "vocab": vocab, "unk_token": "[UNK]", "continuing_subword_prefix": "##",
                "max_input_chars_per_word": 100,
            },
        });
        write(&folder.join("config.json"), config.to_string());
        write(&folder.join("tokenizer.json"), tokenizer.to_string());
        write_safetensors(&folder.join("model.safetensors"), &self.parameters(vocab.len()));
        if self == Self::Embedder {
            let modules = [("", "Transformer"), ("1_Pooling", "Pooling"), ("2_Normalize", "Normalize")]
                .map(|(path, class)| json!({"path": path, "type": format!("sentence_transformers.models.{class}")}));
            write(&folder.join("modules.json"), json!(modules).to_string());
            write(&folder.join("1_Pooling/config.json"), r#"{"pooling_mode_mean_tokens": true}"#);
        }
    }

    fn parameters(self, vocab: usize) -> Parameters {
        let (mut rng, mut parameters, width) = (ChaCha8Rng::seed_from_u64(1), Parameters::new(), Self::WIDTH);
        let mut add = |name: String, shape: &[usize], mean: f32| {
            parameters.insert(name, Parameter::random(&mut rng, shape, mean, 0.2));
        };
        for (table, rows) in [("word", vocab), ("position", Self::POSITIONS), ("token_type", 2)] {
            add(format!("embeddings.{table}_embeddings.weight"), &[rows, width], 0.0);
        }
        let mut biased = |name: &str, shape: &[usize]| {
            add(format!("{name}.weight"), shape, if shape.len() == 1 { 1.0 } else { 0.0 });
            add(format!("{name}.bias"), &shape[..1], 0.0);
        };
        biased("embeddings.LayerNorm", &[width]);
        for layer in ["encoder.layer.0", "encoder.layer.1"] {
            for part in ["self.query", "self.key", "self.value", "output.dense"] {
                biased(&format!("{layer}.attention.{part}"), &[width, width]);
            }
            biased(&format!("{layer}.attention.output.LayerNorm"), &[width]);
            biased(&format!("{layer}.intermediate.dense"), &[MLP_WIDTH, width]);
            biased(&format!("{layer}.output.dense"), &[width, MLP_WIDTH]);
            biased(&format!("{layer}.output.LayerNorm"), &[width]);
        }
        biased("pooler.dense", &[width, width]);
        if self == Self::Reranker {
            biased("classifier", &[1, width]);
        }
        parameters
    }
}
