//! Low-rank adaptation (Hu et al., 2021): pairs of thin matrices beside a model's matmuls.

use std::collections::{BTreeMap, HashMap};

use frit_base::{Context, Result, bail, ensure, error, unknown};
use frit_engine::Tensors;
use frit_ir::{Binary, Function, Id, Node, Op, Tensor, Weight};
use frit_package::{Adapter, Base, Change, Package, Pair};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::products::{self, Matrix};
use crate::rebuild::rebuild;
use crate::select;

pub use crate::merge::Merge;

/// What follows a weight's name in the names of its pair.
const ENDINGS: [&str; 2] = [".lora_A", ".lora_B"];

/// The shape of a new adapter.
#[derive(Clone, Copy, Debug)]
pub struct Lora {
    /// The inner size of each pair.
    pub rank: usize,
    /// A pair's product is multiplied by `alpha / rank`. The default is the rank.
    pub alpha: Option<f64>,
    /// Decides the first values.
    pub seed: u64,
}

impl Lora {
    fn scale(&self) -> Result<f32> {
        ensure!(self.rank > 0, Input, "LoRA's rank must be at least 1");
        let alpha = self.alpha.unwrap_or(self.rank as f64);
        let scale = (alpha / self.rank as f64) as f32;
        ensure!(scale > 0.0 && scale.is_normal(), Input, "LoRA's alpha must be a positive number, not {alpha}");
        Ok(scale)
    }
}

/// Adds a pair of params beside each matmul whose weight the patterns select, and gives their names. Without `train`,
/// that is all but the head. As in PEFT, the first matrix is uniform within `1 / sqrt(inputs)` and the second zero.
pub fn attach(package: &mut Package, lora: &Lora, train: &[String], freeze: &[String]) -> Result<Vec<String>> {
    let (main, scale, rank) = (package.main_entry()?.function().to_owned(), lora.scale()?, lora.rank);
    let function = package.function(&main)?;
    let matrices = products::matrices(function);
    let in_head = |&place: &usize| function.nodes()[place].scope.as_deref() == Some("head");
    let mut chosen = select(&Vec::from_iter(matrices.keys().copied()), train, freeze).at(|| "among the matmuls")?;
    chosen.retain(|&name| !train.is_empty() || !matrices[name].products.iter().any(in_head));
    ensure!(!chosen.is_empty(), Input, "there is no matmul by a named weight to adapt");
    let widest = chosen.iter().map(|&name| matrices[name].inputs.min(matrices[name].outputs)).max().unwrap_or(0);
    ensure!(rank <= widest, Input, "LoRA's rank is {rank}, but no weight that it adapts has a rank above {widest}");

    let (mut random, mut values, mut additions) = (ChaCha8Rng::seed_from_u64(lora.seed), Vec::new(), Vec::new());
    for name in chosen {
        if let Some(it) =
            package.lineage.altered.get(name).filter(|it| !matches!(it.how, Change::Folded | Change::Narrowed))
        {
            bail!(
                Unsupported,
                "cannot adapt '{name}': {it}. Train the source or a file baked with --opt merge or --no-{}, or leave it \
                 out with --freeze",
                it.pass
            );
        }
        let matrix @ &Matrix { inputs, outputs, .. } = &matrices[name];
        let bound = (inputs as f32).sqrt().recip();
        let down =
            Tensor::new(&[rank, inputs], (0..rank * inputs).map(|_| random.random_range(-bound..bound)).collect())?;
        let up = Tensor::new(&[outputs, rank], vec![0.0f32; outputs * rank])?;
        let pair = [(ENDINGS[0], down), (ENDINGS[1], up)].map(|(ending, value)| (format!("{name}{ending}"), value));
        for (name, _) in &pair {
            ensure!(!package.weights.contains_key(name), Input, "the model already has a param '{name}'");
        }
        let declare = |(name, value): &(String, Tensor)| Op::Param {
            name: name.as_str().into(),
            ty: Weight::from(value.clone()).ty(),
        };
        additions.push(Addition { matrix, leaves: pair.each_ref().map(declare), scale });
        values.extend(pair);
    }
    let (adapted, names) = (add(function, &additions)?, values.iter().map(|(name, _)| name.clone()).collect());
    package.functions.insert(main, adapted);
    package.weights.extend(values.into_iter().map(|(name, value)| (name, value.into())));
    package.forget_results();
    Ok(names)
}

/// The adapter whose pairs were [attached](attach) to `model`, and have become `trained`.
pub fn package(model: &Package, base: Base, lora: &Lora, trained: Tensors) -> Result<Package> {
    let (scale, mut pairs) = (lora.scale()?, BTreeMap::new());
    for name in trained.keys().filter_map(|name| name.strip_suffix(ENDINGS[0])) {
        let [down, up] = ENDINGS.map(|ending| format!("{name}{ending}"));
        pairs.insert(name.into(), Pair { down, up, scale, bound: model.lineage.altered.contains_key(name) });
    }
    let mut package = Package::default();
    package.weights.extend(trained.into_iter().map(|(name, value)| (name, value.into())));
    pairs.values().try_for_each(|pair| pair.matrices(&package).map(drop))?;
    (package.card.architecture, package.card.license) = (model.card.architecture.clone(), model.card.license.clone());
    Ok(Package { adapter: Some(Adapter { base, pairs }), ..package })
}

/// The outputs and inputs of each weight of `model` that can be adapted.
pub fn shapes(model: &Package) -> Result<BTreeMap<&str, [usize; 2]>> {
    let matrices = products::matrices(model.function(model.main_entry()?.function())?);
    Ok(matrices.into_iter().map(|(name, matrix)| (name, [matrix.outputs, matrix.inputs])).collect())
}

/// Makes an adapter's pairs part of `model`: of its weights as far as `merge` allows, and otherwise constants without
/// names, which later training leaves alone. Gives the number of those that were not merged.
pub fn apply(model: &mut Package, adapter: &Package, merge: Merge) -> Result<usize> {
    let main = model.main_entry()?.function().to_owned();
    let function = model.function(&main)?;
    let (matrices, merger) = (products::matrices(function), merge.of(model, &main)?);
    let (mut additions, mut merged) = (Vec::new(), HashMap::new());
    for (name, pair) in adapter.adapter.iter().flat_map(|it| &it.pairs) {
        let missing = || error!(Input, "{}", unknown("weight of a matmul", name, matrices.keys()));
        let (matrix, [down, up]) = (matrices.get(name.as_str()).ok_or_else(missing)?, pair.matrices(adapter)?);
        let (theirs, ours) = ([up.shape()[0], down.shape()[1]], [matrix.outputs, matrix.inputs]);
        ensure!(theirs == ours, Input, "the adapter is for a '{name}' of {theirs:?}, and the model's is {ours:?}");
        match merger.merged(matrix, &down, &up, pair.scale).at(|| format!("weight '{name}'"))? {
            Some(weight) => _ = merged.insert(matrix.leaf, weight),
            None => {
                let leaves = [down, up].map(|value| Op::Constant { value: value.into() });
                additions.push(Addition { matrix, leaves, scale: pair.scale });
            }
        }
    }
    let (revised, values) = crate::merge::replace(function, merged)?;
    let (adapted, beside) = (add(&revised, &additions)?, additions.len());
    model.functions.insert(main, adapted);
    model.weights.extend(values);
    model.forget_results();
    Ok(beside)
}

/// A pair that is to go beside the matmuls by one matrix.
struct Addition<'a> {
    matrix: &'a Matrix,
    leaves: [Op; 2],
    scale: f32,
}

fn add(function: &Function, additions: &[Addition<'_>]) -> Result<Function> {
    let places =
        additions.iter().enumerate().flat_map(|(which, it)| it.matrix.products.iter().map(move |&at| (at, which)));
    let (places, mut declared): (HashMap<_, _>, _) = (places.collect(), vec![None; additions.len()]);
    rebuild(function, |new, find, index, node| {
        let Some(&which) = places.get(&index) else { return new.push(node) };
        let mut push = |op, inputs: &[Id]| new.push(Node { name: None, ..node.like(op, inputs.to_vec()) });
        let Addition { leaves: [down, up], scale, .. } = &additions[which];
        let [down, up] = match declared[which] {
            Some(pair) => pair,
            None => *declared[which].insert([push(down.clone(), &[])?, push(up.clone(), &[])?]),
        };
        // The pair goes first, so that the matmul can take its result as a residual.
        let (x, _) = products::unrotated(function, function.nodes()[index].inputs[0]);
        let linear = Op::MatMul { transposed: true, int8: false };
        let mut thin = push(linear.clone(), &[find(x), down])?;
        if *scale != 1.0 {
            let scale = push(Op::Constant { value: Tensor::scalar(*scale).into() }, &[])?;
            thin = push(Op::Binary { kind: Binary::Mul }, &[thin, scale])?;
        }
        let change = push(linear, &[thin, up])?;
        let product = push(node.op.clone(), &node.inputs)?;
        new.push(node.like(Op::Binary { kind: Binary::Add }, vec![product, change]))
    })
}
