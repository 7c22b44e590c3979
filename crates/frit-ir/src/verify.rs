//! The checks that no single node shows.

use foldhash::HashSet;
use frit_base::{Context, Result, bail, ensure, error, unknown};

use crate::symbols::free_axes;
use crate::{Dim, Function, Name, Node, Op};

impl Function {
    /// Checks that names are unique, that every symbol gets a value, and that no op is fused: a backend
    /// relies on what the compiler knows of the fusions that it makes.
    pub fn verify(&self) -> Result<()> {
        self.verify_fused().and_then(|()| self.refuse_fused())
    }

    /// [`verify`](Self::verify) for a function that the compiler may have fused.
    pub fn verify_fused(&self) -> Result<()> {
        Verifier::default().check(self)
    }

    /// The symbol without a value on which verifying fails, if that is why it does.
    pub(crate) fn free_symbol(&self) -> Option<Name> {
        let mut verifier = Verifier::default();
        verifier.check(self).err().and(verifier.free)
    }

    pub(crate) fn refuse_fused(&self) -> Result<()> {
        self.nodes().iter().try_for_each(|node| {
            ensure!(!node.op.is_fused(), Graph, "{}: only the compiler may make this fused op", node.describe());
            node.op.bodies().into_iter().try_for_each(Self::refuse_fused)
        })
    }
}

#[derive(Default)]
struct Verifier {
    /// The symbols that have a value at the node being checked.
    known: HashSet<Name>,
    free: Option<Name>,
}

impl Verifier {
    fn check(&mut self, function: &Function) -> Result<()> {
        ensure!(!function.outputs.is_empty(), Graph, "the graph has no outputs");
        self.function(function)
    }

    fn function(&mut self, function: &Function) -> Result<()> {
        let (inputs, params) = (function.inputs(), function.params());
        unique("input or param", inputs.iter().chain(&params).map(|(name, _)| &**name))?;
        unique("output", function.outputs.iter().map(|(name, _)| &**name))?;
        unique("state", function.states.iter().map(|state| state.name.as_str()))?;
        function.states.iter().try_for_each(|state| state.check().at(|| format!("state '{}'", state.name)))?;
        if let Some((name, _)) = function.outputs.iter().find(|&&(_, id)| !function.has(id)) {
            bail!(Graph, "output '{name}' is not a value of this graph");
        }
        let given = inputs.iter().flat_map(|(_, ty)| ty.symbols());
        let mut own: Vec<Name> = given.filter(|&name| self.known.insert(name.clone())).cloned().collect();
        for node in function.nodes() {
            self.node(function, node, &mut own).at(|| node.describe())?;
        }
        own.iter().for_each(|name| _ = self.known.remove(name));
        Ok(())
    }

    /// Checks a node, and adds the symbols that it gives a value to the function's `own`.
    fn node(&mut self, function: &Function, node: &Node, own: &mut Vec<Name>) -> Result<()> {
        self.have_values(node.op.dims())?;
        match &node.op {
            Op::Measure { size } => self.is_new(size)?,
            Op::While { body, trips, .. } => {
                trips.iter().try_for_each(|name| self.is_new(name))?;
                for ((_, declared), &id) in body.inputs().iter().zip(&node.inputs[1..]) {
                    free_axes(declared, function.ty(id)).try_for_each(|name| self.is_new(name))?;
                }
            }
            _ => {}
        }
        node.op.bodies().into_iter().try_for_each(|body| self.function(body))?;
        own.extend(function.symbols_from(node).into_iter().filter(|name| self.known.insert(name.clone())));
        match node.op {
            Op::While { .. } => self.have_values(node.types.iter().flat_map(|ty| &ty.shape)),
            _ => Ok(()),
        }
    }

    fn is_new(&self, symbol: &Name) -> Result<()> {
        ensure!(!self.known.contains(symbol), Graph, "it needs a new symbol, but '{symbol}' already has a value");
        Ok(())
    }

    fn have_values<'a>(&mut self, dims: impl IntoIterator<Item = &'a Dim>) -> Result<()> {
        for dim in dims {
            dim.for_each_symbol(&mut |name| {
                if !self.known.contains(name) {
                    self.free.get_or_insert_with(|| name.clone());
                }
            });
        }
        if let Some(name) = &self.free {
            let mut known: Vec<_> = self.known.iter().collect();
            known.sort();
            bail!(Graph, "no input has this size: {}", unknown("symbol", name, known));
        }
        Ok(())
    }
}

fn unique<'a>(what: &str, mut names: impl Iterator<Item = &'a str>) -> Result<()> {
    let mut seen = HashSet::default();
    names
        .find(|&name| !seen.insert(name))
        .map_or(Ok(()), |name| Err(error!(Graph, "the {what} '{name}' is declared twice")))
}
