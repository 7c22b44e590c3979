//! Checking a pipeline's stages against one another and against its contracts, before anything runs.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use frit_base::{Context, Result, bail, ensure, error, unknown};
use frit_ir::{DType, Dim, Function, Name, Tensor, Type, Weights, text};

use super::{Loop, MAX_STEPS, Pipeline, Schedule, Stage, Steps};

/// What checking has learnt of a pipeline.
#[derive(Clone, Debug, Default)]
pub struct Plan {
    /// What a run must be given.
    pub inputs: Vec<(Name, Type)>,
    /// What it must give.
    pub outputs: Vec<(Name, Type)>,
    /// The stages of the loop. With no loop it is empty.
    pub repeated: Range<usize>,
    /// The schedules, by the name of their value in a step.
    pub schedules: Vec<(String, Table)>,
}

/// A tensor whose first axis has a slice for each step.
#[derive(Clone, Debug)]
pub enum Table {
    /// The pipeline's own numbers, in the type that reads them.
    Fixed(Tensor),
    /// The value of this name.
    Value(String),
}

/// The values so far, with their sizes in the symbols of the pipeline's inputs.
struct Checker<'a> {
    functions: &'a BTreeMap<String, Function>,
    values: BTreeMap<String, Type>,
    /// The inputs' symbols. Any other stands for a size that a stage takes from data, and only a run can check.
    symbols: BTreeSet<Name>,
}

type Sizes = BTreeMap<Name, Dim>;

impl Pipeline {
    /// Checks that each stage gets the types that its function takes, and that the outputs come out as declared.
    pub fn plan(&self, functions: &BTreeMap<String, Function>) -> Result<Plan> {
        self.check_count()?;
        let mut names = BTreeSet::new();
        if let Some(Stage { name, .. }) = self.stages.iter().find(|stage| !names.insert(&stage.name)) {
            bail!(Input, "two stages are called '{name}'");
        }
        ensure!(!self.outputs.is_empty(), Input, "a pipeline needs an output");
        let (inputs, outputs) = (contract(&self.inputs, "input")?, contract(&self.outputs, "output")?);
        let symbols = inputs.iter().flat_map(|(_, ty)| &ty.shape).filter_map(Dim::as_symbol).cloned().collect();
        let values = inputs.iter().map(|(name, ty)| (name.to_string(), ty.clone())).collect();
        let mut checker = Checker { functions, values, symbols };
        for (name, ty) in &inputs {
            let is_known = ty.shape.iter().all(|dim| checker.knows(dim));
            ensure!(is_known, Input, "input '{name}' is {ty}, with a symbol that is no input's whole axis");
        }

        let repeated = self.repeat.as_ref().map(|it| self.span(it)).transpose().at(|| "the loop")?.unwrap_or_default();
        checker.stages(&self.stages[..repeated.start])?;
        let schedules = self.repeat.as_ref().map(|it| checker.repeat(it, &self.stages[repeated.clone()]));
        let schedules = schedules.transpose().at(|| "the loop")?.unwrap_or_default();
        checker.stages(&self.stages[repeated.end..])?;

        let mut sizes = checker.symbols.iter().map(|name| (name.clone(), name.clone().into())).collect();
        for (name, ty) in &outputs {
            learn(&mut sizes, ty, checker.value(name).at(|| "the outputs")?);
        }
        for (name, ty) in &outputs {
            let found = checker.value(name)?;
            let wanted = resized(ty, &|symbol| sizes.get(symbol).cloned());
            ensure!(checker.agree(&wanted, found), Input, "output '{name}' is declared as {ty}, but it is {found}");
        }
        Ok(Plan { inputs, outputs, repeated, schedules })
    }

    fn span(&self, Loop { over, .. }: &Loop) -> Result<Range<usize>> {
        let names = || self.stages.iter().map(|stage| &stage.name);
        let place = |name: &String| {
            names().position(|own| own == name).ok_or_else(|| error!(Input, "{}", unknown("stage", name, names())))
        };
        let places = over.iter().map(place).collect::<Result<Vec<_>>>()?;
        let span = places.first().map_or(0..0, |&first| first..first + places.len());
        ensure!(!span.is_empty() && span.clone().eq(places), Input, "it must be over stages that follow one another");
        Ok(span)
    }
}

impl Checker<'_> {
    fn value(&self, name: &str) -> Result<&Type> {
        self.values.get(name).ok_or_else(|| error!(Input, "{}", unknown("value", name, self.values.keys())))
    }

    fn function(&self, Stage { function, .. }: &Stage) -> Result<&Function> {
        let missing = || error!(Input, "{}", unknown("function", function, self.functions.keys()));
        self.functions.get(function).ok_or_else(missing)
    }

    fn knows(&self, dim: &Dim) -> bool {
        let mut known = true;
        dim.for_each_symbol(&mut |symbol| known &= self.symbols.contains(symbol));
        known
    }

    fn agree(&self, a: &Type, b: &Type) -> bool {
        let may_be_equal = |(a, b)| a == b || !self.knows(a) || !self.knows(b);
        a.dtype == b.dtype && a.rank() == b.rank() && a.shape.iter().zip(&b.shape).all(may_be_equal)
    }

    fn stages(&mut self, stages: &[Stage]) -> Result<()> {
        stages.iter().try_for_each(|stage| self.stage(stage).at(|| format!("stage '{}'", stage.name)))
    }

    fn stage(&mut self, stage: &Stage) -> Result<()> {
        let function = self.function(stage)?;
        ensure!(function.states.is_empty(), Unsupported, "its function keeps state between runs, which a stage cannot");
        let inputs = BTreeMap::from_iter(function.inputs().into_iter().map(|(name, ty)| (name.to_string(), ty)));
        if let Some(stray) = stage.inputs.keys().find(|name| !inputs.contains_key(*name)) {
            bail!(Input, "{}", unknown("input", stray, inputs.keys()));
        }
        let (mut sizes, mut arguments) = (Sizes::new(), Vec::new());
        for (input, ty) in &inputs {
            let name = stage.inputs.get(input).ok_or_else(|| error!(Input, "input '{input}' reads no value"))?;
            let given = self.value(name).at(|| format!("input '{input}'"))?;
            learn(&mut sizes, ty, given);
            arguments.push((input, ty, name, given));
        }
        for (input, ty, name, given) in arguments {
            let wanted = resized(ty, &|symbol| sizes.get(symbol).cloned());
            let fits = self.agree(&wanted, given);
            ensure!(fits, Input, "input '{input}' must be {wanted}, but the value '{name}' is {given}");
        }

        let own = |symbol: &Name| Dim::from(&*format!("{}:{symbol}", stage.name));
        let size = |symbol: &Name| Some(sizes.get(symbol).cloned().unwrap_or_else(|| own(symbol)));
        let outputs = BTreeMap::from_iter(function.outputs.iter().map(|(name, id)| (&**name, function.ty(*id))));
        let mut written = BTreeMap::new();
        for (output, name) in &stage.outputs {
            let Some(ty) = outputs.get(&**output) else {
                bail!(Input, "{}", unknown("output", output, outputs.keys()))
            };
            let ty = resized(ty, &size);
            ensure!(ty.shape.iter().all(Dim::is_valid), Limit, "the sizes of output '{output}' are too complex");
            ensure!(written.insert(name.clone(), ty).is_none(), Input, "two outputs become the value '{name}'");
        }
        self.values.extend(written);
        Ok(())
    }

    fn repeat(&mut self, repeat: &Loop, stages: &[Stage]) -> Result<Vec<(String, Table)>> {
        let mut steps = match &repeat.steps {
            Some(Steps::Count(count)) => Some(*count),
            Some(Steps::Value(name)) => self.single(name, DType::is_integer, "integer").map(|()| None)?,
            None if repeat.schedules.is_empty() => bail!(Input, "it needs a number of steps, or a schedule"),
            None => None,
        };
        let mut tables = Vec::new();
        for (name, schedule) in &repeat.schedules {
            let (table, mut ty) = self.table(name, schedule, stages).at(|| format!("schedule '{name}'"))?;
            if let Some(length) = ty.shape.remove(0).as_size() {
                let steps = *steps.get_or_insert(length);
                ensure!(length == steps, Input, "schedule '{name}' has {length} steps, not {steps}");
            }
            tables.push((name.clone(), table, ty));
        }
        if let Some(steps) = steps.filter(|steps| !(1..=MAX_STEPS).contains(steps)) {
            bail!(Limit, "it has {steps} steps, and may have 1 to {MAX_STEPS}");
        }
        for (name, _, ty) in &tables {
            let is_written = stages.iter().flat_map(|stage| stage.outputs.values()).any(|value| value == name);
            let is_free = self.values.insert(name.clone(), ty.clone()).is_none() && !is_written;
            ensure!(is_free, Input, "schedule '{name}' has the name of another value");
        }

        let before = self.values.clone();
        self.stages(stages)?;
        for (name, first) in &before {
            let next = self.value(name)?;
            ensure!(
                self.agree(first, next),
                Input,
                "the value '{name}' enters a step as {first}, but leaves as {next}"
            );
        }
        repeat.until.iter().try_for_each(|name| self.single(name, |dtype| dtype == DType::Bool, "bool"))?;
        Ok(tables.into_iter().map(|(name, table, _)| (name, table)).collect())
    }

    /// Requires that a value is one element, of the `kind` that `suits`.
    fn single(&self, name: &str, suits: fn(DType) -> bool, kind: &str) -> Result<()> {
        let ty = self.value(name)?;
        let is_single = suits(ty.dtype) && ty.count().as_size() == Some(1);
        ensure!(is_single, Input, "the value '{name}' must be one {kind}, but it is {ty}");
        Ok(())
    }

    /// A schedule and its type. Numbers take the type of the first input that reads them.
    fn table(&self, name: &str, schedule: &Schedule, stages: &[Stage]) -> Result<(Table, Type)> {
        let numbers = match schedule {
            Schedule::Numbers(numbers) => numbers,
            Schedule::Value(whole) => {
                let ty = self.value(whole)?;
                ensure!(ty.rank() > 0, Input, "the value '{whole}' is {ty}, with no axis for the steps");
                return Ok((Table::Value(whole.clone()), ty.clone()));
            }
        };
        let read_as = |stage: &Stage| {
            let mut inputs = self.function(stage).ok()?.inputs().into_iter();
            inputs.find(|(input, _)| stage.inputs.get(&**input).is_some_and(|value| value == name))
        };
        let (_, ty) = stages.iter().find_map(read_as).ok_or_else(|| error!(Input, "no stage of the loop reads it"))?;
        let shape = [vec![numbers.len()], vec![1; ty.rank()]].concat();
        let table = Tensor::from_f64(ty.dtype, &shape, numbers.iter().copied());
        let is_kept = |&(&number, kept): &(&f64, f64)| number == kept || ty.dtype.is_float() && kept.is_finite();
        if let Some((number, _)) = numbers.iter().zip(table.to_f64()).find(|pair| !is_kept(pair)) {
            bail!(Input, "it is read as {}, which cannot hold {number:?}", ty.dtype);
        }
        Ok((Table::Fixed(table), Type::new(ty.dtype, shape)))
    }
}

/// Gives each symbol that is a whole axis of `ty`, and has no size yet, the size that `given` has there.
fn learn(sizes: &mut Sizes, ty: &Type, given: &Type) {
    for (symbol, size) in ty.shape.iter().zip(&given.shape).filter_map(|(dim, size)| Some((dim.as_symbol()?, size))) {
        sizes.entry(symbol.clone()).or_insert_with(|| size.clone());
    }
}

fn resized(ty: &Type, size: &dyn Fn(&Name) -> Option<Dim>) -> Type {
    Type::new(ty.dtype, ty.shape.iter().map(|dim| dim.substitute(size)))
}

fn contract(declared: &BTreeMap<String, String>, what: &str) -> Result<Vec<(Name, Type)>> {
    let read = |(name, spelling): (&String, &String)| match parse_type(spelling) {
        Some(ty) => Ok((name.as_str().into(), ty)),
        None => Err(error!(Format, "{what} '{name}': '{spelling}' is not a type, such as f32[rows, 4]")),
    };
    declared.iter().map(read).collect()
}

/// Reads a type as the last input of a graph, whose other inputs declare each word that may be a symbol.
fn parse_type(spelling: &str) -> Option<Type> {
    let is_word = |c: char| c.is_ascii_alphanumeric() || "_.".contains(c);
    let (dtype, axes) = spelling.trim().strip_suffix(']')?.split_once('[')?;
    let is_plain = dtype.chars().chain(axes.chars()).all(|c| is_word(c) || " ,+-*()".contains(c));
    let words = axes.split(|c| !is_word(c)).filter(|word| word.starts_with(|c: char| c.is_alphabetic() || c == '_'));
    let symbols = String::from_iter(words.enumerate().map(|(at, word)| format!("input s{at}: f32[{word}]\n")));
    let graph = is_plain.then(|| format!("frit graph 1\n{symbols}input it: {spelling}\noutput it = it"))?;
    Some(text::parse(&graph, &Weights::new()).ok()?.inputs().pop()?.1)
}
