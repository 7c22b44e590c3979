//! A program's entry, ready for any number of requests.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, OnceLock};

use frit_base::{Bytes, Context, Error, Files, Result, bail, ensure, error, unknown};
use frit_engine::{Cache, Session, Stepper, Tensors, Text, lock};
use frit_ir::{Backend, Function, Op, Weight, Weights};
use frit_package::{Package, program};
use frit_text::Tokenizer;
use serde_json::{Map, Value};

use crate::Limits;
use crate::calls::printable;
use crate::sandbox::Module;

/// A checked module, and the parts of its package that it may use.
pub struct Program {
    /// What the package says of it.
    pub entry: program::Program,
    pub(crate) module: Module,
    text: Arc<Text>,
    pub(crate) limits: Limits,
    functions: BTreeMap<String, Callee>,
    weights: Weights,
    files: Files,
}

/// A function, which is compiled at its first use.
pub(crate) struct Callee {
    function: Function,
    backend: Arc<dyn Backend>,
    /// The bytes of its weights, which the time of a run follows.
    pub size: usize,
    session: OnceLock<Result<Mutex<Session>>>,
    stepper: OnceLock<Result<Arc<Stepper>>>,
}

impl Program {
    /// Checks the module of an entry of `package`. `bind` gives a function with its weights.
    pub fn new(
        entry: program::Program,
        package: &Package,
        bind: impl Fn(&str) -> Result<Function>,
        text: Arc<Text>,
        backend: &Arc<dyn Backend>,
        limits: Limits,
    ) -> Result<Self> {
        let callee = |name: &String| Ok((name.clone(), Callee::new(bind(name)?, backend.clone())));
        let weight = |name: &String| Ok((name.clone(), find("weight", name, &package.weights)?.clone()));
        Ok(Self {
            module: Self::module(&entry, package)?,
            functions: entry.functions.iter().map(callee).collect::<Result<_>>()?,
            weights: entry.weights.iter().map(weight).collect::<Result<_>>()?,
            files: package.files.clone(),
            entry,
            text,
            limits,
        })
    }

    /// Refuses an entry of `package` that could never run.
    pub fn check(entry: &program::Program, package: &Package) -> Result<()> {
        let known = entry.task.options();
        if let Some(name) = entry.options.iter().find(|name| !known.contains(&name.as_str())) {
            bail!(Format, "{}", unknown("option", name, known));
        }
        Self::module(entry, package).map(drop)
    }

    fn module(entry: &program::Program, package: &Package) -> Result<Module> {
        entry.check()?;
        Module::new(&find("file", &entry.module, &package.files)?.get()?).at(|| &entry.module)
    }

    /// Its package's tokenizer, chat template and generation defaults.
    pub fn text(&self) -> &Text {
        &self.text
    }

    /// The options of a request that it is to see. It must heed each that asks for something.
    pub fn heed<const N: usize>(&self, options: [(&str, Value); N]) -> Result<Map<String, Value>> {
        let asks_nothing = |name: &str, value: &Value| match name {
            "beams" | "speed" => value.as_f64() == Some(1.0),
            "timestamps" => *value == true,
            _ => *value == false,
        };
        let is_listed = |name: &str| self.entry.options.iter().any(|own| own == name);
        let set = options
            .into_iter()
            .filter(|(name, value)| !value.is_null() && (is_listed(name) || !asks_nothing(name, value)));
        let set = Map::from_iter(set.map(|(name, value)| (name.into(), value)));
        let Some(name) = set.keys().find(|name| !is_listed(name)) else { return Ok(set) };
        let own = if self.entry.options.is_empty() { "none".into() } else { self.entry.options.join(", ") };
        bail!(Unsupported, "{self} has no option '{name}'; it takes {own}")
    }

    pub(crate) fn tokenizer(&self) -> Result<&Tokenizer> {
        let has_own = self.files.contains_key("tokenizer.json");
        ensure!(has_own, Program, "it has no tokenizer of its own; name a model in its description's `tokenizer`");
        self.text.tokenizer()
    }

    pub(crate) fn function(&self, name: &str) -> Result<&Callee> {
        find("function", name, &self.functions)
    }

    pub(crate) fn weight(&self, name: &str) -> Result<&Weight> {
        find("weight", name, &self.weights)
    }

    pub(crate) fn file(&self, name: &str) -> Result<Bytes> {
        find("file", name, &self.files)?.get()
    }
}

impl std::fmt::Display for Program {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "the program for '{}'", self.entry.task.name())
    }
}

fn find<'a, T>(what: &str, name: &str, all: &'a BTreeMap<String, T>) -> Result<&'a T> {
    all.get(name).ok_or_else(|| error!(Program, "{}", unknown(what, &printable(name), all.keys())))
}

impl Callee {
    fn new(function: Function, backend: Arc<dyn Backend>) -> Self {
        let size = |op: &Op| if let Op::Constant { value } = op { value.size() } else { 0 };
        let size = function.nodes().iter().map(|node| size(&node.op)).sum();
        Self { function, backend, size, session: OnceLock::new(), stepper: OnceLock::new() }
    }

    pub fn run(&self, inputs: &Tensors) -> Result<Tensors> {
        // Its slots would be shared with the requests of other users.
        ensure!(self.function.states.is_empty(), Program, "it keeps state, so it runs only through a cache");
        let compile = || Session::new(self.backend.clone(), self.function.clone()).map(Mutex::new);
        lock(self.session.get_or_init(compile).as_ref().map_err(Error::clone)?).run(inputs)
    }

    pub fn cache(&self) -> Result<Cache> {
        let compile = || Stepper::compile(&*self.backend, &self.function).map(Arc::new);
        self.stepper.get_or_init(compile).as_ref().map_err(Error::clone)?.cache()
    }
}
