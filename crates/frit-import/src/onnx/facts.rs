//! What is known of a graph's values before it runs: constants, and small integers that are sums of symbols.
//!
//! This reads the nodes that ops have built, so no op has to fold anything itself.

use std::collections::HashMap;
use std::rc::Rc;

use frit_ir::{Binary, Bindings, DType, Dim, Function, Id, Node, Op, Reduction, Tensor, Unary, Weight, evaluate};

use super::symbols::Symbols;

/// The most elements that are followed one by one.
pub const MAX_ELEMENTS: usize = 256;
/// The most elements in a constant that is computed from smaller ones.
const MAX_GROWN: usize = 1 << 20;

/// The elements of a small value, each where it is known.
pub type Elements = Rc<[Option<Dim>]>;

#[derive(Default)]
pub struct Facts {
    /// For each node so far, whether it follows from constants alone.
    closed: Vec<bool>,
    tensors: HashMap<usize, Option<Weight>>,
    elements: Vec<Option<Elements>>,
    /// The ONNX type of values that are held in a wider one.
    narrow: HashMap<Id, i32>,
}

fn count(node: &Node) -> Option<usize> {
    let [ty] = node.types.as_slice() else { return None };
    ty.shape.iter().try_fold(1usize, |count, dim| count.checked_mul(dim.as_size()?))
}

fn moves(op: &Op) -> bool {
    matches!(op, Op::Reshape { .. } | Op::Transpose { .. } | Op::Broadcast { .. } | Op::Slice { .. })
        || matches!(op, Op::Gather { .. } | Op::Concat { .. } | Op::Pick)
}

impl Facts {
    /// Takes in the nodes that are new.
    pub fn update(&mut self, function: &Function, symbols: &mut Symbols) {
        for (index, node) in function.nodes().iter().enumerate().skip(self.closed.len()) {
            let largest = node.inputs.iter().filter_map(|&id| count(function.node(id))).max().unwrap_or(0);
            let cheap = match node.op {
                Op::Constant { .. } => true,
                Op::Unary { .. } | Op::Binary { .. } | Op::Select | Op::Cast { .. } | Op::Reduce { .. } => true,
                Op::Size { .. } | Op::Iota { .. } | Op::CumSum { .. } | Op::ArgSort { .. } | Op::Scatter { .. } => true,
                ref op => moves(op),
            };
            let bounded = count(node).is_some_and(|count| node.op.is_leaf() || count <= largest.max(MAX_GROWN));
            let fixed = node.op.dims().iter().all(|dim| dim.as_number().is_some());
            self.closed.push(cheap && bounded && fixed && node.inputs.iter().all(|id| self.closed[id.node]));

            let small = count(node).filter(|&count| count <= MAX_ELEMENTS && !node.types[0].dtype.is_float());
            let elements = small.map(|count| {
                let found = match self.tensor(function, Id::of(index)) {
                    Some(tensor) => Some(integers(&tensor).into_iter().map(|number| number.map(Dim::from)).collect()),
                    None => self.follow(function, node, symbols),
                };
                found.unwrap_or_else(|| vec![None; count]).into_iter().map(|dim| dim.filter(Dim::is_valid)).collect()
            });
            self.elements.push(elements);
        }
    }

    pub fn is_closed(&self, id: Id) -> bool {
        self.closed[id.node]
    }

    pub fn elements(&self, id: Id) -> Option<Elements> {
        self.elements[id.node].clone()
    }

    /// The value, if it follows from constants. A node that fails is left to fail if it ever runs.
    pub fn tensor(&mut self, function: &Function, id: Id) -> Option<Tensor> {
        let mut pending = Vec::from_iter(self.closed[id.node].then_some(id.node));
        while let Some(index) = pending.pop() {
            let node = &function.nodes()[index];
            let missing = node.inputs.iter().map(|id| id.node).filter(|input| !self.tensors.contains_key(input));
            let missing = Vec::from_iter(missing);
            if !missing.is_empty() {
                pending.extend([index].into_iter().chain(missing));
            } else if !self.tensors.contains_key(&index) {
                let inputs: Option<Vec<Weight>> = node.inputs.iter().map(|id| self.tensors[&id.node].clone()).collect();
                self.tensors.insert(index, inputs.and_then(|inputs| run(node, &inputs)));
            }
        }
        self.tensors.get(&id.node)?.as_ref()?.to_tensor().ok()
    }

    pub fn mark_narrow(&mut self, id: Id, code: i32) {
        self.narrow.insert(id, code);
    }

    pub fn narrow(&self, function: &Function, mut id: Id) -> Option<i32> {
        while !self.narrow.is_empty() && !self.narrow.contains_key(&id) && moves(&function.node(id).op) {
            id = function.node(id).inputs[0];
        }
        self.narrow.get(&id).copied()
    }

    /// The elements of a node's result, from those of its inputs.
    fn follow(&self, function: &Function, node: &Node, symbols: &mut Symbols) -> Option<Vec<Option<Dim>>> {
        let input = |index: usize| self.elements(node.inputs[index]);
        let spread = |index: usize| {
            let shape = node.types[0].shape.clone();
            let inputs = vec![node.inputs[index]];
            self.rearrange(function, &Node { types: node.types.clone(), ..Node::new(Op::Broadcast { shape }, inputs) })
        };
        // Sizes fit these types, and their arithmetic does not wrap around.
        let wide = |id: Id| matches!(function.ty(id).dtype, DType::I64 | DType::I32 | DType::Bool);
        match node.op {
            Op::Size { ref dim } => Some(vec![Some(dim.clone())]),
            ref op if moves(op) => self.rearrange(function, node),
            _ if !node.inputs.iter().all(|&id| wide(id)) => None,
            Op::Cast { to: DType::I64 | DType::I32 } => Some(input(0)?.to_vec()),
            Op::Cast { to: DType::Bool } => {
                let is_zero = |dim: &Option<Dim>| binary(Binary::Equal, dim.as_ref()?, &0.into(), symbols);
                Some(input(0)?.iter().map(is_zero).map(|zero| Some(Dim::from(1) - zero?)).collect())
            }
            Op::Unary { kind } => {
                let apply = |dim: &Dim| match kind {
                    Unary::Neg => Some(dim * -1),
                    Unary::Not if node.types[0].dtype == DType::Bool => Some(Dim::from(1) - dim),
                    Unary::Abs | Unary::Relu => symbols.is_size(dim).then(|| dim.clone()),
                    _ => None,
                };
                Some(input(0)?.iter().map(|dim| apply(dim.as_ref()?)).collect())
            }
            Op::Binary { kind } => {
                Some(spread(0)?.into_iter().zip(spread(1)?).map(|(a, b)| binary(kind, &a?, &b?, symbols)).collect())
            }
            Op::Select => {
                let choices = spread(0)?.into_iter().zip(spread(1)?.into_iter().zip(spread(2)?));
                Some(choices.map(|(condition, (a, b))| if condition?.as_number()? == 0 { b } else { a }).collect())
            }
            Op::Reduce { kind, .. } if count(node) == Some(1) => {
                let step = match kind {
                    Reduction::Sum => Binary::Add,
                    Reduction::Product => Binary::Mul,
                    Reduction::Min => Binary::Min,
                    Reduction::Max => Binary::Max,
                };
                Some(vec![input(0)?.iter().cloned().reduce(|a, b| binary(step, &a?, &b?, symbols))?])
            }
            _ => None,
        }
    }

    /// Runs an op that only moves elements on their places in one list, which shows where each ends up.
    fn rearrange(&self, function: &Function, node: &Node) -> Option<Vec<Option<Dim>>> {
        let (mut all, mut inputs) = (Vec::new(), Vec::new());
        for (index, &id) in node.inputs.iter().enumerate() {
            let elements = self.elements(id)?;
            let values: Option<Vec<i64>> = match node.op {
                Op::Gather { .. } | Op::Pick if index == 1 => {
                    elements.iter().map(|it| it.as_ref()?.as_number()).collect()
                }
                _ => Some((all.len() as i64..).take(elements.len()).collect()),
            };
            inputs.push(Tensor::new(&function.ty(id).sizes()?, values?).ok()?.into());
            all.extend_from_slice(&elements);
        }
        let mut node = node.clone();
        node.types[0].dtype = DType::I64;
        let places = run(&node, &inputs)?.to_tensor().ok()?;
        Some(places.values::<i64>().ok()?.iter().map(|&place| all[place as usize].clone()).collect())
    }
}

fn run(node: &Node, inputs: &[Weight]) -> Option<Weight> {
    evaluate(node, inputs, &mut Bindings::default()).ok()?.pop()
}

/// The elements of a tensor, each if it is a whole number that an `i64` holds.
pub fn integers(tensor: &Tensor) -> Vec<Option<i64>> {
    let exact = |value: f64| (value.fract() == 0.0 && value.abs() < 2f64.powi(53)).then_some(value as i64);
    match tensor.values::<i64>() {
        Ok(values) => values.iter().copied().map(Some).collect(),
        Err(_) => tensor.to_f64().into_iter().map(exact).collect(),
    }
}

fn binary(kind: Binary, a: &Dim, b: &Dim, symbols: &mut Symbols) -> Option<Dim> {
    let sizes = symbols.is_size(a) && symbols.is_size(b);
    let less = |a: &Dim, b: &Dim| match (symbols.is_size(&(b - a - 1)), symbols.is_size(&(a - b))) {
        (false, false) => None,
        (less, _) => Some(less),
    };
    let truth = |holds: bool| Dim::from(i64::from(holds));
    let result = match kind {
        Binary::Add => a + b,
        Binary::Sub => return Some(a - b),
        Binary::Mul => a * b,
        // Dims round down and integers toward zero, which is the same for sizes.
        Binary::Div if sizes => a / b,
        Binary::Rem if sizes => a % b,
        Binary::Min | Binary::Max => match less(a, b).or(less(b, a).map(|less| !less)) {
            Some(less) => if less == (kind == Binary::Min) { a } else { b }.clone(),
            None if kind == Binary::Min => a.at_most(b),
            None => a.at_least(b),
        },
        Binary::Equal if a == b => truth(true),
        Binary::Equal if less(a, b) == Some(true) || less(b, a) == Some(true) => truth(false),
        Binary::Less => truth(less(a, b)?),
        Binary::LessEqual => truth(!less(b, a)?),
        Binary::And => (a.as_number()? & b.as_number()?).into(),
        Binary::Or => (a.as_number()? | b.as_number()?).into(),
        _ => return None,
    };
    if sizes || kind == Binary::Max && (symbols.is_size(a) || symbols.is_size(b)) {
        symbols.note_size(&result);
    }
    Some(result)
}
