//! Compiling: from a function to a flat list of steps.

use std::collections::{BTreeSet, HashMap};

use frit_base::{Context, Result, bail, ensure};
use frit_ir::{Function, Id, Node, Op, Type};
use frit_opt::{Passes, Plan};

use crate::control::Control;
use crate::frame::{Frame, Step, Work};
use crate::kernels::matmul::{Link, link};
use crate::values::{Constant, Operand, Outcome, Place, Values};
use crate::{GpuOptions, Queue, Setup, kernels};

/// A function, ready to run.
#[derive(Default)]
pub struct Program {
    pub frame: Frame,
    /// Where each kernel's node is, by its tag less one.
    pub places: Vec<String>,
    pub host_ops: Vec<String>,
}

impl Program {
    pub fn compile(function: &Function, queue: &mut Queue, options: GpuOptions) -> Result<Self> {
        function.verify()?;
        let mut compiler =
            Compiler { queue, options, within: String::new(), places: Vec::new(), host_ops: BTreeSet::new() };
        let frame = compiler.frame(function)?;
        let host_ops = Vec::from_iter(compiler.host_ops);
        if !host_ops.is_empty() {
            let list = host_ops.join(", ");
            ensure!(options.host_fallback, Unsupported, "this device has no kernel for {list}");
            tracing::warn!("this device has no kernel for {list}, so the processor takes over there, which is slow");
        }
        Ok(Self { frame, places: compiler.places, host_ops })
    }
}

/// What a function shares with the bodies in it, while they are compiled.
pub struct Compiler<'a> {
    queue: &'a mut Queue,
    options: GpuOptions,
    /// The branches and loops around the current node, as an error names them.
    within: String,
    places: Vec<String>,
    host_ops: BTreeSet<String>,
}

impl Compiler<'_> {
    pub fn frame(&mut self, source: &Function) -> Result<Frame> {
        let passes = Passes { optimize: self.options.optimize, fuse: self.options.fuse };
        // A branch whose condition is known is inlined first, since lowering does not reach into bodies.
        let branches = source.nodes().iter().any(|node| matches!(node.op, Op::If { .. }));
        let inlined = (branches && passes.optimize).then(|| frit_opt::optimize(source)).transpose()?;
        let prepared = frit_opt::prepare(inlined.as_ref().unwrap_or(source), &kernels::covers, passes)?;
        let buffers = self.queue.target().buffers;
        let fits = |node: &Node| !matches!(node.op, Op::Elementwise { .. }) || node.inputs.len() < buffers;
        let prepared = frit_opt::lower(&prepared, &fits)?;
        let (function, links) = &if passes.fuse { link(&prepared)? } else { (prepared, Vec::new()) };
        let plan = Plan::new(function);
        let mut operands = Operands { function, plan: &plan, types: HashMap::new(), constants: HashMap::new() };
        let (mut steps, mut given) = (Vec::new(), 0..);
        for (index, node) in function.nodes().iter().enumerate() {
            let link = links.get(index).copied().unwrap_or_default();
            let work = match &node.op {
                Op::Param { name, .. } => bail!(Input, "param '{name}' has no value"),
                Op::Constant { .. } => continue,
                Op::Input { .. } => Work::Input(given.next().unwrap_or_default()),
                _ if Plan::is_alias(function, index) => Work::Alias,
                _ => self.choose(function, node, link).at(|| node.describe())?,
            };
            let inputs = node.inputs.iter().copied().chain(link.constants()).map(|id| operands.get(id)).collect();
            let result = |id| Some(Outcome { slot: plan.slot(id)?, ty: operands.ty(id) });
            let results = function.results(index).into_iter().filter_map(result).collect();
            steps.push(Step { node: node.clone(), work, inputs, results });
        }
        let outputs = function.outputs.iter().map(|&(_, id)| operands.get(id)).collect();
        Ok(Frame { steps, outputs, declared: function.inputs(), values: operands.finish() })
    }

    fn choose(&mut self, function: &Function, node: &Node, link: Link) -> Result<Work> {
        match &node.op {
            Op::Size { dim } => return Ok(Work::Size(dim.clone())),
            Op::Measure { size } => return Ok(Work::Measure(size.clone())),
            Op::If { .. } | Op::While { .. } => {
                let outer = self.within.len();
                self.within += &format!("{}: ", node.describe());
                let control = Control::compile(node, self)?;
                self.within.truncate(outer);
                return Ok(Work::Control(Box::new(control)));
            }
            _ => {}
        }
        let mut setup = Setup::new(function, node, link, self.queue);
        let lack = match (kernels::choose(&mut setup)?, setup.finish()) {
            (Some(run), Ok(uploads)) => {
                self.places.push(format!("{}{}", self.within, node.describe()));
                return Ok(Work::Kernel { run, tag: self.places.len() as u32, _uploads: uploads });
            }
            (_, finished) => finished.err().unwrap_or("a kernel for these types and sizes"),
        };
        ensure!(!node.op.uses_state(), Unsupported, "needs {lack} on this device, where its state is kept");
        ensure!(!link.takes_int8 && !link.gives_int8, Unsupported, "needs {lack} on this device");
        tracing::debug!("{}{} runs on the host, since it needs {lack}", self.within, node.describe());
        let operand = node.inputs.iter().map(|&id| function.ty(id)).chain(&node.types).next();
        let of = operand.map(|ty| format!(" of {}", ty.dtype)).unwrap_or_default();
        self.host_ops.insert(format!("{}{of}", node.op.label()));
        Ok(Work::Host)
    }
}

/// Numbers the distinct types and constants.
struct Operands<'a> {
    function: &'a Function,
    plan: &'a Plan,
    types: HashMap<&'a Type, usize>,
    constants: HashMap<Id, usize>,
}

impl Operands<'_> {
    fn ty(&mut self, id: Id) -> usize {
        let next = self.types.len();
        *self.types.entry(self.function.ty(id)).or_insert(next)
    }

    fn get(&mut self, id: Id) -> Operand {
        let next = self.constants.len();
        let constant = || Place::Constant(*self.constants.entry(id).or_insert(next));
        Operand { place: self.plan.slot(id).map_or_else(constant, Place::Slot), ty: self.ty(id) }
    }

    fn finish(self) -> Values {
        let constant = |id| Some(Constant::new(self.function.constant(id)?.clone(), self.function.node(id).describe()));
        let constants = in_order(self.constants).filter_map(constant).collect();
        Values::new(self.plan.slots(), in_order(self.types).cloned().collect(), constants)
    }
}

fn in_order<T>(numbered: HashMap<T, usize>) -> impl Iterator<Item = T> {
    let mut items = Vec::from_iter(numbered);
    items.sort_by_key(|&(_, number)| number);
    items.into_iter().map(|(item, _)| item)
}
