//! SigLIP and SigLIP 2: a tower for texts and one for images, whose vectors lie in one space.

use std::collections::BTreeMap;
use std::path::Path;

use frit_base::{Bytes, Context, Deferred, Files, Result, bail, ensure, error, files};
use frit_ir::{DType, Function, Graph, Value, Weights, dims};
use frit_package::encoder::{EMBEDDING, HIDDEN, Reading, SEQUENCE_INPUTS, TOKEN_INPUTS};
use frit_package::sight::{Filter, IMAGE_EMBEDDING, Matching, PIXELS, Sight};
use frit_package::{Entry, Package};
use serde_json::json;

use crate::checkpoint::{TOKENIZER, TOKENIZER_CONFIG};
use crate::encoder::unit_length;
use crate::params::Params;
use crate::settings::{Settings, with_settings};
use crate::store::Store;
use crate::vision::{self, Scaling, Stack, Tower};

const TEXTS: &str = "encode";
const IMAGES: &str = "encode_images";

#[derive(Clone, Copy, Debug)]
pub struct Config {
    tower: Tower,
    text: Stack,
    vocab: usize,
    positions: usize,
}

/// SigLIP 2's models of one resolution have SigLIP's type, and only the others have a type of their own.
pub fn refuse_naflex(settings: &Settings) -> Result<()> {
    let is_naflex = settings.get::<String>("model_type")?.is_some_and(|kind| kind.starts_with("siglip2"));
    ensure!(
        !is_naflex,
        Unsupported,
        "frit does not implement SigLIP 2's NaFlex variants; use one of a fixed resolution"
    );
    Ok(())
}

impl Config {
    pub fn read(settings: &Settings) -> Result<Self> {
        settings.refuse("auto_map")?;
        let (text, vision) = (settings.object("text_config")?, settings.object("vision_config")?);
        vision.only("vision_use_head", true)?;
        let config = Self {
            tower: Tower::read(&vision).at(|| "vision_config")?,
            text: Stack::read(&text).at(|| "text_config")?,
            vocab: text.size("vocab_size")?.unwrap_or(32000),
            positions: text.size("max_position_embeddings")?.unwrap_or(64),
        };
        let (ours, theirs) = (text.size("projection_size")?.unwrap_or(config.text.width), config.tower.width);
        ensure!(ours == theirs, Format, "a text's vector would have {ours} numbers, but an image's {theirs}");
        Ok(config)
    }

    /// The package of both towers, which must use every tensor in `store`. The tokenizer among `files` is made to
    /// follow its class.
    pub fn build(&self, folder: &Path, mut store: Store, files: &mut Files) -> Result<Package> {
        let (reading, class) = with_settings(&folder.join(TOKENIZER_CONFIG), |tokenizer| {
            Ok((self.reading(&tokenizer)?, tokenizer.get::<String>("tokenizer_class")?))
        })?;
        if let Some(file) = files.get_mut(TOKENIZER).filter(|_| class.is_some_and(|it| it == "SiglipTokenizer")) {
            let given = file.clone();
            *file = Deferred::new(move || without_punctuation(&given.get()?).at(|| TOKENIZER));
        }
        let (sight, scaling) = vision::with_preprocessor(folder, |it| Ok((self.sight(it)?, Scaling::read(it)?)))?;
        store.retain(|name| !name.ends_with(".embeddings.position_ids"));
        store.rename(|name| name.replace(".attention.in_proj_", ".attention.in_proj."))?;
        let (texts, mut weights) = function(store.split_off("text_model."), |graph, it| self.texts(graph, it))?;
        let (images, others) =
            function(store.split_off("vision_model."), |graph, it| self.images(graph, it, &scaling))?;
        weights.extend(others);
        let entries = [
            Entry::Embed { function: TEXTS.into(), reading },
            Entry::EmbedImages { function: IMAGES.into(), sight, matching: matching(store)? },
        ];
        Ok(Package {
            weights,
            functions: [(TEXTS.into(), texts), (IMAGES.into(), images)].into(),
            entries: entries.map(|entry| (entry.task().into(), entry)).into(),
            ..Package::default()
        })
    }

    /// The models were trained on lower case, padded to their last position with nothing masked.
    fn reading(&self, tokenizer: &Settings) -> Result<Reading> {
        tokenizer.only("truncation_side", "right".to_owned())?;
        tokenizer.only("padding_side", "right".to_owned())?;
        // A token is saved as its text, or as an object that holds that.
        let padding = match tokenizer.get("pad_token")? {
            Some(serde_json::Value::Object(token)) => Settings(token).require("content")?,
            _ => tokenizer.require("pad_token")?,
        };
        Ok(Reading {
            context: self.positions,
            max_length: self.positions,
            lowercase: tokenizer.get("do_lower_case")?.unwrap_or(true),
            token_types: false,
            prompts: BTreeMap::new(),
            default_prompt: None,
            pools_prompt: true,
            padding: Some(padding),
        })
    }

    fn sight(&self, preprocessor: &Settings) -> Result<Sight> {
        let class: Option<String> = preprocessor.get("image_processor_type")?;
        if let Some(class) = class.filter(|class| !class.starts_with("SiglipImageProcessor")) {
            bail!(Unsupported, "the image processor is {class}; frit implements only SiglipImageProcessor");
        }
        preprocessor.only("do_resize", true)?;
        preprocessor.only("do_center_crop", false)?;
        preprocessor.only("do_pad", false)?;
        let side = self.tower.image;
        let size = preprocessor.get("size")?.unwrap_or(json!({"height": 224, "width": 224}));
        let fits = size["height"] == side && size["width"] == side;
        ensure!(fits, Unsupported, "setting 'size' is {size}, but the model takes a height and a width of {side}");
        let filter = vision::filter(preprocessor)?.unwrap_or(Filter::Bicubic);
        Ok(Sight { side, filter, patches: self.tower.patches() })
    }

    /// An encoder that pools at the last token, which is padding unless the text fills all positions.
    fn texts<'g>(&self, graph: &'g Graph, params: &Params<'g>) -> Result<()> {
        let [tokens, _, positions, _] = TOKEN_INPUTS.map(|name| graph.input(name, DType::I64, ["tokens"]));
        let [lengths, _] = SEQUENCE_INPUTS.map(|name| graph.input(name, DType::I64, ["sequences"]));
        let look_up = |table: &str, rows, indices| {
            let name = format!("text_model.embeddings.{table}_embedding");
            params.get(&format!("{name}.weight"), &[rows, self.text.width]).map(|it| it.gather(0, indices).named(&name))
        };
        let x = graph.scope("embedding", || {
            Result::<_>::Ok(look_up("token", self.vocab, tokens)? + look_up("position", self.positions, positions)?)
        })?;
        let x = self.text.layers(params, "text_model", x, lengths)?;
        graph.scope("head", || {
            let x = self.text.norm(params, "text_model.final_layer_norm", x)?;
            let last = x.gather(0, lengths.cumsum(0) - 1);
            graph.output(EMBEDDING, unit_length(params.linear(last, "text_model.head", self.tower.width, true)?));
            graph.output(HIDDEN, x);
            Ok(())
        })
    }

    fn images<'g>(&self, graph: &'g Graph, params: &Params<'g>, scaling: &Scaling) -> Result<()> {
        let pixels = graph.input(PIXELS, DType::U8, dims!["images", self.tower.image, self.tower.image, 3]);
        let patches = vision::hidden(&self.tower, params, "vision_model", pixels, scaling)?;
        graph.scope("head", || self.pool(params, patches).map(|it| graph.output(IMAGE_EMBEDDING, unit_length(it))))
    }

    /// A learnt query attends to each image's patches.
    fn pool<'g>(&self, params: &Params<'g>, patches: Value<'g>) -> Result<Value<'g>> {
        let (stack, width, name) = (self.tower.stack(), self.tower.width, |part| format!("vision_model.head.{part}"));
        let parts = ["attention.q_proj", "attention.k_proj", "attention.v_proj"].map(|part| (name(part), width));
        params.unfuse(&name("attention.in_proj"), &parts, 1, &[], width)?;
        let probes = params.dense(&name("probe"), &[1, 1, width])?.squeeze(0).broadcast(dims!["images", width]);
        let [ones, lengths] = [1, self.tower.patches()].map(|len| patches.graph().size(len).broadcast(["images"]));
        let x = stack.attend(params, &name("attention"), (probes, ones), (patches, lengths))?;
        Ok(stack.mlp(params, &name("mlp"), stack.norm(params, &name("layernorm"), x)?)? + x)
    }
}

/// The first SigLIP was trained without ASCII's punctuation, of which its `tokenizer.json` keeps `/`, `<` and `>`.
fn without_punctuation(tokenizer: &[u8]) -> Result<Bytes> {
    let mut whole: serde_json::Map<_, _> =
        serde_json::from_str(files::text(tokenizer)?).map_err(|cause| error!(Format, "not a tokenizer: {cause}"))?;
    let drop = json!({"type": "Replace", "pattern": {"Regex": r"[!-/:-@\[-`{-~]"}, "content": ""});
    let steps = Vec::from_iter([drop].into_iter().chain(whole.remove("normalizer").filter(|it| !it.is_null())));
    whole.insert("normalizer".into(), json!({"type": "Sequence", "normalizers": steps}));
    Ok(serde_json::Value::from(whole).to_string().into())
}

fn function(
    store: Store,
    build: impl for<'g> FnOnce(&'g Graph, &Params<'g>) -> Result<()>,
) -> Result<(Function, Weights)> {
    let graph = Graph::new();
    let params = Params::new(&graph, store, None);
    build(&graph, &params)?;
    Ok((graph.finish()?, params.finish()?))
}

/// The two tensors that belong to neither tower. A checkpoint holds the scale's logarithm.
fn matching(mut store: Store) -> Result<Matching> {
    let mut number = |name| Result::<_>::Ok(store.take(name, &[1])?.to_tensor()?.to_f64()[0] as f32);
    let (scale, bias) = (number("logit_scale")?.exp(), number("logit_bias")?);
    ensure!(scale.is_finite() && bias.is_finite(), Numeric, "the logits' scale is {scale}, and their bias {bias}");
    store.finish().map(|()| Matching::new(scale, bias))
}
