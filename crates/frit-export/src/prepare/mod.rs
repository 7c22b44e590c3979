//! What all targets share: an interface that a caller can use, no state, and sizes that are known.

mod attention;
mod decoder;
mod encoder;
mod lower;
mod replay;
mod settle;
mod sizes;
mod state;

use std::collections::BTreeMap;

use frit_base::{Context, Result, ensure};
use frit_ir::{DType, Dim, Function, Name, Node, Op, StateKind, Type, Value};
use frit_package::Card;
use frit_package::encoder::Reading;

pub(crate) use self::replay::{replay, revised};
use self::sizes::Choices;
use crate::{Port, Signature};

/// The tokens that an attention cache has room for, unless the caller or the model says otherwise.
const USUAL_CONTEXT: usize = 2048;

/// How a function is called within frit.
#[derive(Clone, Copy)]
pub enum Interface<'a> {
    /// With its own inputs.
    Plain,
    /// With a step of a language model, whose sequences hold at most so many tokens.
    Decoder(usize),
    /// With texts end to end.
    Encoder(&'a Reading),
    /// With a window of sound, for this decoder.
    Listener(&'a Function),
    /// With a step of text, and what this encoder has heard. Sequences hold at most so many tokens.
    Writer(&'a Function, usize),
}

/// The size of each symbol that has several.
pub type Case = BTreeMap<Name, usize>;

/// What was state, and is now an input and an output.
#[derive(Clone, Debug)]
pub struct Carried {
    /// The input, which starts as zeros.
    pub input: Name,
    /// The output that the next call takes there.
    pub output: Name,
    /// What it holds.
    pub kind: StateKind,
}

/// A model that is ready for any target.
#[derive(Clone, Debug)]
pub struct Program {
    /// Its composites are whole, and its only symbols are those of the cases.
    pub function: Function,
    /// Each combination of sizes. There is at least one.
    pub cases: Vec<Case>,
    /// In the order of the last inputs, and of the last outputs.
    pub carried: Vec<Carried>,
    /// Where it comes from.
    pub card: Card,
}

impl Program {
    /// `function` must have its weights bound. A symbol that is in `dims` more than once has several sizes.
    pub fn new(
        function: &Function,
        interface: Interface<'_>,
        dims: &[(String, usize)],
        context: Option<usize>,
    ) -> Result<Self> {
        let mut choices = Choices::new(dims)?;
        let (function, most) = match interface {
            Interface::Plain => (function.clone(), None),
            Interface::Decoder(most) => (decoder::step(function, None, &mut choices)?, Some(most)),
            Interface::Encoder(reading) => (encoder::padded(function, reading, &mut choices)?, None),
            Interface::Listener(decoder) => (decoder::listener(function, decoder)?, None),
            Interface::Writer(encoder, most) => (decoder::step(function, Some(encoder), &mut choices)?, Some(most)),
        };
        ensure!(context.is_none() || !function.states.is_empty(), Input, "only a model with a cache takes a context");
        let context = context.unwrap_or(USUAL_CONTEXT.min(most.unwrap_or(usize::MAX)));
        if let Some(most) = most {
            ensure!(context <= most, Limit, "the context is {context} tokens, but the model's is {most}");
            choices.limit(decoder::TOKENS, context, "the context")?;
        }
        let (single, cases) = choices.cases(&function)?;
        let (function, carried) = state::carry(&sizes::fix(&function, &single)?, context)?;
        Ok(Self { function: frit_opt::optimize(&function)?, cases, carried, card: Card::default() })
    }

    /// The function for all cases, of primitives and the composites that the target `keeps`. Attention is never kept,
    /// and no matmul rounds its activations. Constants may be packed, in bodies too.
    pub fn lowered(&self, keeps: &dyn Fn(&Node) -> bool) -> Result<Function> {
        lower::lower(&self.function, keeps)
    }

    /// [`lowered`](Self::lowered) for one case. Unless a size depends on data, all are numbers, and there is no `size`,
    /// `conform` or `stretch`, and no loop that stacks.
    pub fn fixed(&self, case: &Case, keeps: &dyn Fn(&Node) -> bool) -> Result<Function> {
        let fixed = || {
            let function = lower::lower(&sizes::fix(&self.function, case)?, keeps)?;
            function.nodes().iter().try_for_each(|node| fits(&function, node).at(|| node.describe()))?;
            Result::<_>::Ok(function)
        };
        if case.is_empty() { fixed() } else { fixed().at(|| format!("with {}", sizes::describe(case))) }
    }

    /// How the [`fixed`](Self::fixed) function of a case is called, under frit's names and types.
    pub(crate) fn signature(&self, name: &str, case: &Case, function: &Function) -> Signature {
        let port = |name: &Name, ty: &Type| Port {
            name: name.to_string(),
            dtype: ty.dtype.name().into(),
            shape: ty.sizes().unwrap_or_default(),
            feeds: self.carried.iter().find(|state| state.output == *name).map(|state| state.input.to_string()),
        };
        Signature {
            function: name.into(),
            sizes: case.iter().map(|(symbol, &size)| (symbol.to_string(), size)).collect(),
            inputs: function.inputs().iter().map(|(name, ty)| port(name, ty)).collect(),
            outputs: function.outputs.iter().map(|(name, id)| port(name, function.ty(*id))).collect(),
            states: Vec::new(),
        }
    }
}

/// Makes the checks that frit would make in each run, and that no target does.
fn fits(function: &Function, node: &Node) -> Result<()> {
    let from = node.inputs.first().and_then(|&id| function.ty(id).sizes());
    let (Some(from), Some(to)) = (from, node.types.first().and_then(Type::sizes)) else { return Ok(()) };
    match &node.op {
        Op::Conform { .. } => frit_ir::checks::check_conforms(&from, &to),
        Op::Stretch { .. } => frit_ir::checks::check_stretches(&from, &to),
        Op::Slice { axis, start, .. } => {
            let is_inside =
                start.as_number().is_none_or(|start| start >= 0 && start as usize + to[*axis] <= from[*axis]);
            ensure!(is_inside, Input, "{} entries from {start} do not lie within {}", to[*axis], from[*axis]);
            Ok(())
        }
        // What is known would have been folded, had it not failed.
        _ => match node.inputs.iter().map(|&id| function.constant(id).cloned()).collect::<Option<Vec<_>>>() {
            Some(known) if matches!(node.op, Op::Gather { .. } | Op::Pick) => {
                frit_ir::evaluate(node, &known, &mut Default::default()).map(drop)
            }
            _ => Ok(()),
        },
    }
}

/// No target can raise an error, so floats become NaN unless the `bool[1]` says that the inputs were `valid`.
fn guarded<'g>(valid: Value<'g>, output: Value<'g>) -> Value<'g> {
    if output.dtype().is_float() { valid.reshape([0; 0]).select(output, f32::NAN) } else { output }
}

/// `i64[count]`, with `size` throughout.
fn filled(graph: &frit_ir::Graph, size: impl Into<Dim>, count: impl Into<Dim>) -> Value<'_> {
    graph.size(size).broadcast([count.into()])
}

/// Whether all of a `bool` value holds, as `bool[1]`.
fn all(holds: Value<'_>) -> Value<'_> {
    holds.cast(DType::I64).reshape([holds.ty().count()]).min(0).equal(1)
}
