//! Finding the weights that an adapter means in a model that names, divides or orders them in another way.

use std::collections::BTreeMap;

use frit_base::{Context, Result, bail, ensure, error, unknown};
use frit_ir::{Function, Op, StateKind, Tensor};
use frit_package::{Package, Pair};

/// What checkpoints and the classes that load them put around a model.
const WRAPPERS: [&str; 5] = ["model.", "language_model.", "transformer.", "bert.", "roberta."];
/// The weight of the head, or of the embedding that it is tied to.
const HEADS: [&str; 5] = ["lm_head", "output", "embed_tokens", "wte", "token_embd"];

/// The projections that the importer divides, each with its parts in the order of their rows.
const FUSED: [(&str, &[&str]); 3] = [
    ("self_attn.qkv_proj", &["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"]),
    ("attn.c_attn", &["attn.query", "attn.key", "attn.value"]),
    ("mlp.gate_up_proj", &["mlp.gate_proj", "mlp.up_proj"]),
];
/// A query's projection may have rows for a gate after those of each head.
const GATED: [&str; 2] = ["self_attn.q_proj", "self_attn.gate_proj"];

/// What GGUF calls the parts of a layer. A delta net's are missing, since the converter reorders their heads.
const GGUF: [(&str, &[&str]); 9] = [
    ("attn_q", &["self_attn.q_proj", "attn.query"]),
    ("attn_k", &["self_attn.k_proj", "attn.key"]),
    ("attn_v", &["self_attn.v_proj", "attn.value"]),
    ("attn_q_gate", &["self_attn.gate_proj"]),
    ("attn_output", &["self_attn.o_proj", "attn.c_proj"]),
    ("ffn_gate", &["mlp.gate_proj"]),
    ("ffn_up", &["mlp.up_proj", "mlp.c_fc"]),
    ("ffn_down", &["mlp.down_proj", "mlp.c_proj"]),
    ("ffn_gate_inp", &["mlp.gate"]),
];

/// `adapter` with its pairs named, divided and ordered as the weights of `model` are. `shapes` has the outputs and
/// inputs of each that can be adapted.
pub fn fit(adapter: &Package, model: &Package, shapes: &BTreeMap<&str, [usize; 2]>) -> Result<Package> {
    let function = model.function(model.main_entry()?.function())?;
    let keys = function.states.iter().find(|state| state.kind == StateKind::Keys);
    let targets = Targets {
        shapes,
        by_module: shapes.keys().map(|&name| (module(name), name)).collect(),
        function,
        architecture: model.card.architecture.as_deref(),
        head_dim: keys.and_then(|state| state.shape.last().copied()).unwrap_or(1).max(1),
    };
    let (mut fitted, mut pairs) = (adapter.clone(), BTreeMap::new());
    for (name, pair) in adapter.adapter.iter().flat_map(|it| &it.pairs) {
        let [_, up] = pair.matrices(adapter)?;
        let (values, &[outputs, rank]) = (up.values::<f32>()?, up.shape()) else { continue };
        for (target, rows) in targets.find(name, outputs)? {
            let own = rows.iter().flat_map(|row| &values[row * rank..][..rank]).copied().collect();
            let up = format!("{} for {target}", pair.up);
            fitted.weights.insert(up.clone(), Tensor::new::<f32>(&[rows.len(), rank], own)?.into());
            let is_new = pairs.insert(target.to_owned(), Pair { up, ..pair.clone() }).is_none();
            ensure!(is_new, Format, "the adapter has two pairs for '{target}'");
        }
    }
    if let Some(adapter) = &mut fitted.adapter {
        adapter.pairs = pairs;
    }
    Ok(fitted)
}

/// A weight's name without what may differ between copies of one checkpoint.
fn module(mut name: &str) -> &str {
    while let Some(inner) = WRAPPERS.iter().find_map(|wrapper| name.strip_prefix(wrapper)) {
        name = inner;
    }
    name.strip_suffix(".weight").unwrap_or(name)
}

struct Targets<'a> {
    shapes: &'a BTreeMap<&'a str, [usize; 2]>,
    by_module: BTreeMap<&'a str, &'a str>,
    function: &'a Function,
    architecture: Option<&'a str>,
    head_dim: usize,
}

impl<'a> Targets<'a> {
    /// The weights that `name` stands for, each with the rows of its `outputs` that are theirs.
    fn find(&self, name: &str, outputs: usize) -> Result<Vec<(&'a str, Vec<usize>)>> {
        let missing =
            || error!(Unsupported, "it does not suit the model: {}", unknown("matrix", name, self.shapes.keys()));
        let (own, all) = (module(name), Vec::from_iter(0..outputs));
        let exact = self.shapes.get_key_value(name).map(|(&name, _)| name);
        let same = exact.or_else(|| self.by_module.get(own).copied());
        let (stack @ ("layers" | "h"), Some((layer, part))) =
            own.split_once('.').map_or(("", None), |(stack, rest)| (stack, rest.split_once('.')))
        else {
            let head =
                || HEADS.iter().find_map(|head| self.by_module.get(head).copied()).filter(|_| HEADS.contains(&own));
            return Ok(vec![(same.or_else(head).ok_or_else(missing)?, all)]);
        };
        let target = |part: &str| {
            let converted =
                GGUF.iter().find(|(_, parts)| parts.contains(&part)).map(|(it, _)| format!("blk.{layer}.{it}"));
            let mut names = [format!("{stack}.{layer}.{part}")].into_iter().chain(converted);
            names.find_map(|name| self.by_module.get(&*name).copied()).ok_or_else(missing)
        };
        let height = |target: &str| self.shapes[target][0];

        let pieces = if let Some((_, parts)) = FUSED.iter().find(|(fused, _)| *fused == part && same.is_none()) {
            let (targets, mut rows) = (parts.iter().map(|part| target(part)).collect::<Result<Vec<_>>>()?, 0..);
            let total: usize = targets.iter().map(|target| height(target)).sum();
            ensure!(
                total == outputs,
                Input,
                "the adapter is for a '{name}' of {outputs} rows, and the model's has {total}"
            );
            targets.into_iter().map(|target| (target, rows.by_ref().take(height(target)).collect())).collect()
        } else if part == GATED[0]
            && outputs == 2 * height(target(part)?)
            && let Ok(gate) = target(GATED[1])
        {
            let (queries, gates) = all.iter().partition(|&row| (row / self.head_dim).is_multiple_of(2));
            vec![(target(part)?, queries), (gate, gates)]
        } else {
            vec![(exact.map_or_else(|| target(part), Ok)?, all)]
        };
        let order = |(target, rows)| Ok((target, self.ordered(target, rows).at(|| format!("'{name}'"))?));
        pieces.into_iter().map(order).collect()
    }

    /// A checkpoint's `rows` in the order that GGUF's converter gives those of `target`.
    fn ordered(&self, target: &str, rows: Vec<usize>) -> Result<Vec<usize>> {
        if !(target.starts_with("blk.") && [".attn_q.weight", ".attn_k.weight"].iter().any(|end| target.ends_with(end)))
        {
            return Ok(rows);
        }
        let is_adjacent = self.function.nodes().iter().any(|node| node.op == Op::Rope { adjacent: true });
        match self.architecture {
            // The halves of each head are interleaved.
            Some("llama") if rows.len().is_multiple_of(self.head_dim) => {
                let place = |row: usize| row % self.head_dim / 2 + row % 2 * (self.head_dim / 2);
                Ok((0..rows.len()).map(|row| rows[row - row % self.head_dim + place(row)]).collect())
            }
            Some("glm4") if !is_adjacent => {
                bail!(Unsupported, "the GGUF file has its rows in another order; apply the adapter to the checkpoint")
            }
            _ => Ok(rows),
        }
    }
}
