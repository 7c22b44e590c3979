use std::collections::BTreeMap;
use std::sync::Arc;

use frit_base::{Result, bail, ensure, error, unknown};
use frit_ir::{Backend, Executor, Function, Name, Span, Tensor, Type, Weight, Weights};

/// Tensors by name.
pub type Tensors = BTreeMap<String, Tensor>;

/// A function, the values of its params, and its state.
pub struct Session {
    backend: Arc<dyn Backend>,
    function: Function,
    inputs: Vec<(Name, Type)>,
    params: BTreeMap<Name, Type>,
    weights: Weights,
    executor: Option<Box<dyn Executor>>,
    /// Whether a param has changed since the executor was compiled.
    stale: bool,
    has_run: bool,
}

impl Session {
    /// Compiles `function` now if it has no params, and otherwise at the first run.
    pub fn new(backend: Arc<dyn Backend>, function: Function) -> Result<Self> {
        function.verify()?;
        let params: BTreeMap<_, _> = function.params().into_iter().collect();
        let executor = params.is_empty().then(|| backend.compile(&function)).transpose()?;
        Ok(Self {
            inputs: function.inputs(),
            backend,
            function,
            params,
            weights: Weights::new(),
            executor,
            stale: false,
            has_run: false,
        })
    }

    /// Gives a param its value, from the next run on.
    pub fn set_param(&mut self, name: &str, value: Weight) -> Result<()> {
        let ty =
            self.params.get(name).ok_or_else(|| error!(Input, "{}", unknown("param", name, self.params.keys())))?;
        ensure!(value.ty() == *ty, Input, "param '{name}' must be {ty}, but it is {}", value.ty());
        self.weights.insert(name.into(), value);
        self.stale = true;
        Ok(())
    }

    /// Runs the function, and returns all its outputs.
    pub fn run(&mut self, inputs: &Tensors) -> Result<Tensors> {
        let inputs: Vec<_> = in_order(&self.inputs, inputs)?.into_iter().map(Tensor::view).collect();
        let executor = match &mut self.executor {
            Some(executor) if self.stale => executor.replace(&self.function.bind(&self.weights)?).map(|()| executor)?,
            Some(executor) => executor,
            none => none.insert(self.backend.compile(&self.function.bind(&self.weights)?)?),
        };
        self.stale = false;
        if !self.has_run
            && let Some(better) = self.backend.reconsider(&self.function.bind(&self.weights)?, &inputs)?
        {
            *executor = better;
        }
        executor.run(&inputs)?;
        self.has_run = true;
        let names = self.function.outputs.iter().map(|(name, _)| name.to_string());
        names.enumerate().map(|(index, name)| Ok((name, executor.output(index).to_tensor()?))).collect()
    }

    /// Runs the function to warm up, and once more with each step timed.
    pub fn profile(&mut self, inputs: &Tensors) -> Result<Vec<Span>> {
        self.run(inputs)?;
        self.executor.iter_mut().for_each(|executor| _ = executor.trace(true));
        let outputs = self.run(inputs);
        let spans = self.executor.as_mut().map(|executor| executor.trace(false));
        outputs.map(|_| spans.unwrap_or_default())
    }

    /// Forgets all but the first `len` tokens of a slot's state, and returns how many are left.
    pub fn truncate(&mut self, slot: usize, len: usize) -> usize {
        self.executor.as_mut().map_or(0, |executor| executor.truncate(slot, len))
    }
}

/// The `given` tensors in the order of the `declared` inputs, which they must match one to one.
pub fn in_order<'a>(declared: &[(Name, Type)], given: &'a Tensors) -> Result<Vec<&'a Tensor>> {
    let names = || declared.iter().map(|(name, _)| &**name);
    if let Some(stray) = given.keys().find(|given| !names().any(|name| name == *given)) {
        bail!(Input, "{}", unknown("input", stray, names()));
    }
    let find =
        |(name, ty): &(Name, Type)| given.get(&**name).ok_or_else(|| error!(Input, "input '{name}' ({ty}) is missing"));
    declared.iter().map(find).collect()
}

/// Tensors by name, none of which may be given twice.
pub fn named(inputs: impl IntoIterator<Item = (impl Into<String>, Tensor)>) -> Result<Tensors> {
    let mut tensors = Tensors::new();
    for (name, tensor) in inputs {
        let name = name.into();
        ensure!(!tensors.contains_key(&name), Input, "'{name}' is given twice");
        tensors.insert(name, tensor);
    }
    Ok(tensors)
}
