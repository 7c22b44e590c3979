use std::fmt::Display;
use std::path::PathBuf;

use frit::{EntryInfo, Inspection, Result, StageInfo, Type};
use serde_json::{Value, json};

use crate::arguments::{Global, Origin};
use crate::output::{self, amount};

/// Show what a model is
#[derive(clap::Args)]
pub struct Inspect {
    #[command(flatten)]
    origin: Origin,
    /// Print the graph in text form
    #[arg(long, group = "drawing")]
    graph: bool,
    /// Draw the graph for Graphviz
    #[arg(long, group = "drawing")]
    dot: bool,
    /// The function to print or draw [default: the first entry's]
    #[arg(long, value_name = "NAME", requires = "drawing")]
    function: Option<String>,
    /// List the activations that `frit train --sae` takes
    #[arg(long, conflicts_with = "drawing")]
    values: bool,
    /// Write the named weights to a safetensors file, with packed ones as f32
    #[arg(long, value_name = "FILE")]
    save_weights: Option<PathBuf>,
}

impl Inspect {
    pub fn run(self, global: &Global) -> Result<()> {
        let model = frit::inspect(&self.origin.model, &self.origin.options()?)?;
        if let Some(path) = &self.save_weights {
            let is_model = path
                .canonicalize()
                .is_ok_and(|path| self.origin.model.canonicalize().is_ok_and(|it| path.starts_with(it)));
            frit_base::ensure!(!is_model, Input, "will not replace {}, which is part of the model", path.display());
            frit::tensors::write_safetensors(path, &model.tensors()?)?;
        }
        if self.values {
            let values = model.values()?;
            let width = values.iter().map(|(name, _)| name.len()).max().unwrap_or(0).min(200);
            let show = |(name, ty): &(String, Type)| row(&format!("{name:<width$}"), ty);
            return if global.json { output::line(typed(&values)) } else { values.iter().try_for_each(show) };
        }
        if !self.graph && !self.dot {
            return if global.json { output::line(as_json(&model)) } else { show(&model) };
        }
        let function = self.function.or_else(|| Some(model.entries.first()?.function.clone())).unwrap_or_default();
        let (key, text) = if self.dot { ("dot", model.dot(&function)?) } else { ("graph", model.graph(&function)?) };
        if global.json { output::line(json!({key: text})) } else { output::write(text) }
    }
}

/// A model's own words reach the terminal as text, never as control codes.
fn row(label: &str, value: impl Display) -> Result<()> {
    let text = format!("{label:<13} {value}");
    output::line(
        text.chars().map(|c| if c.is_control() { c.escape_debug().to_string() } else { c.into() }).collect::<String>(),
    )
}

fn show(model: &Inspection) -> Result<()> {
    let card = &model.card;
    let authors = (!card.authors.is_empty()).then(|| card.authors.join(", "));
    for (label, value) in
        [("name", &card.name), ("architecture", &card.architecture), ("authors", &authors), ("licence", &card.license)]
    {
        value.iter().try_for_each(|value| row(label, value))?;
    }
    card.metadata.iter().try_for_each(|(key, value)| row(key, value))?;
    card.fidelity.iter().flat_map(crate::eval::rows).try_for_each(|(label, value)| row(label, value))?;
    if let Some(file) = &model.file {
        let sealed = if file.sealed { ", sealed" } else { "" };
        let linked = if file.linked { ", with linked weights" } else { "" };
        row(
            "file",
            format_args!(
                "format {}, {}{sealed}{linked}, written by {}",
                file.format_version, file.container, file.writer
            ),
        )?;
        file.features.iter().try_for_each(|feature| row("needs", feature))?;
    }
    for adapter in &model.adapters {
        let base = adapter.base.as_ref().map(|base| format!(" of {}", base.display())).unwrap_or_default();
        row("adapter", format_args!("{}, on {} weights{base}", adapter.source.display(), adapter.weights))?;
    }
    if !model.files.is_empty() {
        row("carries", model.files.join(", "))?;
    }
    for prefix in &model.prefixes {
        let (tokens, bytes, cache) = (prefix.ids.len(), amount(prefix.bytes, "B"), &prefix.kv);
        let model = prefix.fingerprint.as_ref().map(|it| format!(", of the model {it}")).unwrap_or_default();
        row("prefix", format_args!("{tokens} tokens in {bytes}, for a cache of {cache}{model}"))?;
    }
    if model.entries.is_empty() && model.weights.is_empty() {
        return Ok(());
    }
    for entry in &model.entries {
        let context = entry.context.map(|tokens| format!(", context of {tokens} tokens")).unwrap_or_default();
        output::line("")?;
        let what = match (&entry.pipeline, &entry.program) {
            (Some(_), _) => "pipeline".into(),
            (_, Some(program)) => format!("program '{}'", program.module),
            _ => format!("function '{}'", entry.function),
        };
        row("entry", format_args!("{}: {what}, {} nodes{context}", entry.name, entry.nodes))?;
        if let Some(card) = &entry.card {
            card.name.iter().try_for_each(|name| row("  name", name))?;
            card.license.iter().try_for_each(|license| row("  licence", license))?;
        }
        entry.inputs.iter().try_for_each(|(name, ty)| row("  input", format_args!("{name}: {ty}")))?;
        entry.outputs.iter().try_for_each(|(name, ty)| row("  output", format_args!("{name}: {ty}")))?;
        if let Some(frit::Matching { scale, bias, .. }) = entry.matching {
            row("  logits", format_args!("scale {scale}, bias {bias}"))?;
        }
        if !entry.symbols.is_empty() {
            row("  symbols", entry.symbols.join(", "))?;
        }
        for (label, names) in
            entry.program.iter().flat_map(|it| [("  functions", &it.functions), ("  options", &it.options)])
        {
            (!names.is_empty()).then(|| row(label, names.join(", "))).transpose()?;
        }
        let Some(pipeline) = &entry.pipeline else { continue };
        for StageInfo { name, reads, writes, .. } in &pipeline.stages {
            row("  stage", format_args!("{name}: {} -> {}", reads.join(", "), writes.join(", ")))?;
        }
        pipeline.repeat.iter().try_for_each(|repeat| row("  loop", repeat))?;
    }
    output::line(format_args!("\n{:<18}{:>8}{:>12}{:>10}{:>7}", "encoding", "tensors", "parameters", "bytes", "bits"))?;
    model.weights.iter().try_for_each(|group| {
        let (parameters, bytes) = (amount(group.parameters, ""), amount(group.bytes, "B"));
        let bits = 8.0 * group.bytes as f64 / group.parameters.max(1) as f64;
        output::line(format_args!("{:<18}{:>8}{parameters:>12}{bytes:>10}{bits:>7.2}", group.encoding, group.tensors))
    })
}

fn typed(values: &[(String, Type)]) -> Value {
    let dim = |dim: &frit::Dim| dim.as_number().map_or_else(|| dim.to_string().into(), Value::from);
    let shape = |ty: &Type| ty.shape.iter().map(dim).collect::<Value>();
    values.iter().map(|(name, ty)| json!({"name": name, "dtype": ty.dtype.name(), "shape": shape(ty)})).collect()
}

fn as_json(model: &Inspection) -> Value {
    let stage =
        |it: &StageInfo| json!({"name": it.name, "function": it.function, "reads": it.reads, "writes": it.writes});
    let entry = |it: &EntryInfo| {
        let pipeline = it.pipeline.as_ref();
        let pipeline =
            pipeline.map(|it| json!({"stages": it.stages.iter().map(stage).collect::<Value>(), "loop": it.repeat}));
        let program = it
            .program
            .as_ref()
            .map(|it| json!({"module": it.module, "functions": it.functions, "options": it.options}));
        let (inputs, outputs) = (typed(&it.inputs), typed(&it.outputs));
        json!({
            "name": it.name, "function": it.function, "context": it.context, "nodes": it.nodes,
            "inputs": inputs, "outputs": outputs, "symbols": it.symbols, "card": it.card, "pipeline": pipeline,
            "program": program, "matching": it.matching,
        })
    };
    let file = model.file.as_ref().map(|it| {
        json!({
            "format_version": it.format_version, "writer": it.writer, "features": it.features,
            "container": it.container, "sealed": it.sealed, "linked": it.linked,
        })
    });
    let weights = model.weights.iter().map(
        |it| json!({"encoding": it.encoding, "tensors": it.tensors, "parameters": it.parameters, "bytes": it.bytes}),
    );
    let prefixes = model
        .prefixes
        .iter()
        .map(|it| json!({"ids": it.ids, "bytes": it.bytes, "kv": it.kv, "fingerprint": it.fingerprint}));
    let adapters = model.adapters.iter().map(|it| {
        let base = it.base.as_ref().map(|base| base.to_string_lossy());
        json!({"source": it.source.to_string_lossy(), "base": base, "weights": it.weights})
    });
    json!({
        "card": model.card,
        "file": file,
        "adapters": adapters.collect::<Value>(),
        "files": model.files,
        "entries": model.entries.iter().map(entry).collect::<Value>(),
        "prefixes": prefixes.collect::<Value>(),
        "weights": weights.collect::<Value>(),
    })
}
