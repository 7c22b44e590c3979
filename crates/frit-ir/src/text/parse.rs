//! Text to a function.

use std::borrow::Cow;
use std::collections::hash_map::Entry;
use std::fmt;

use foldhash::HashMap;
use frit_base::{Context, Error, Result, ensure, error, unknown};

use super::scan::Scanner;
use super::{Attribute, Quoted, VERSION, literal};
use crate::{Binary, Dim, Function, Id, Name, Node, Op, State, StateKind, Storage, Type, Unary, Weight, Weights};

/// The most bytes in a text.
const MAX_TEXT: usize = 256 << 20;
/// The most bytes in a symbol or a whole scope, which many nodes may repeat.
const MAX_SHARED_NAME: usize = 1024;
/// How deep bodies may nest.
const MAX_BODY_DEPTH: usize = 32;

/// Reads a function, whose references to constants `weights` resolves, and [verifies](Function::verify) it.
pub fn parse(text: &str, weights: &Weights) -> Result<Function> {
    parse_fused(text, weights).and_then(|function| function.refuse_fused().map(|()| function))
}

/// [`parse`] for the text of a function that the compiler may have fused.
pub fn parse_fused(text: &str, weights: &Weights) -> Result<Function> {
    ensure!(text.len() <= MAX_TEXT, Limit, "the graph's text has {} bytes, but the limit is {MAX_TEXT}", text.len());
    let mut scanner = Scanner::new(text);
    let start = scanner;
    if !scanner.signature() {
        return Err(start.expected(format_args!("'frit graph {VERSION}'")));
    }
    let version: u64 = scanner.number()?;
    ensure!(version == VERSION.into(), Unsupported, "the graph's text is version {version}; this frit reads {VERSION}");
    let (symbols, types, block) = Default::default();
    let mut parser = Parser { scanner, weights, symbols, types, block, depth: 0 };
    parser.statements(None)?;
    let Parser { block: Block { function, .. }, symbols, .. } = parser;
    function.verify_fused().map_err(|error| {
        // The verifier knows no places, but a misspelled symbol is first met where it is misspelled.
        let Some(name) = function.free_symbol() else { return error };
        symbols.get(&*name).map_or(error.clone(), |(_, place)| place.locate(error))
    })?;
    Ok(function)
}

/// Reads sizes with commas between them, such as `batch, 2*width`.
pub fn parse_shape(text: &str) -> Result<Vec<Dim>> {
    let (list, (symbols, types, block)) = (format!("[{text}]"), Default::default());
    let mut parser = Parser { scanner: Scanner::new(&list), weights: &Weights::new(), symbols, types, block, depth: 0 };
    let shape = Vec::read(&mut parser).ok().filter(|_| parser.scanner.peek().is_none());
    shape.ok_or_else(|| error!(Input, "'{text}' is not a size such as 8, rows or 2*rows + 1, or a list of them"))
}

/// What a value is called: `name`, `%tag` or `name%tag`. Only the name is kept.
#[derive(PartialEq, Eq, Hash)]
struct Label<'t> {
    name: Option<Cow<'t, str>>,
    tag: Option<&'t str>,
}

impl fmt::Display for Label<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.name.iter().try_for_each(|name| Quoted(name).fmt(f))?;
        self.tag.iter().try_for_each(|tag| write!(f, "%{tag}"))
    }
}

/// The function or body that is being read.
#[derive(Default)]
struct Block<'t> {
    function: Function,
    nodes: HashMap<Label<'t>, usize>,
    states: HashMap<Cow<'t, str>, usize>,
    /// The whole path of each open scope.
    scopes: Vec<Name>,
}

pub(crate) struct Parser<'t> {
    pub(super) scanner: Scanner<'t>,
    weights: &'t Weights,
    /// Each symbol, and where it is first used.
    pub(super) symbols: HashMap<Cow<'t, str>, (Dim, Scanner<'t>)>,
    /// Types by their spelling, since a graph repeats a few of them on every line.
    pub(super) types: HashMap<&'t str, Type>,
    block: Block<'t>,
    depth: usize,
}

/// Statements.
impl<'t> Parser<'t> {
    /// Reads statements until `end` is next.
    fn statements(&mut self, end: Option<u8>) -> Result<()> {
        loop {
            match (self.scanner.peek(), self.block.scopes.is_empty()) {
                (next, true) if next == end => return Ok(()),
                (Some(b'}'), false) | (None, _) => self.close(b'}').map(|()| _ = self.block.scopes.pop())?,
                _ => self.statement()?,
            }
        }
    }

    fn statement(&mut self) -> Result<()> {
        let start = self.scanner;
        let label = self.label()?;
        if self.scanner.eat(b'=') {
            return self.assignment(label, start);
        }
        match (label.name.as_deref(), label.tag) {
            (Some(keyword @ ("input" | "param")), None) => {
                let mut ahead = self.scanner;
                let (name, label) = (ahead.name()?.into(), self.label()?);
                let ty = self.scanner.expect(b':').and_then(|()| self.ty())?;
                let op = if keyword == "input" { Op::Input { name, ty } } else { Op::Param { name, ty } };
                self.define(label, Node::new(op, Vec::new())).map_err(|error| start.locate(error))
            }
            (Some("output"), None) => {
                let name = self.scanner.name()?.into();
                let id = self.scanner.expect(b'=').and_then(|()| self.value())?;
                self.block.function.outputs.push((name, id));
                Ok(())
            }
            (Some("scope"), None) => self.open_scope(),
            (Some("state"), None) => self.declare_state(),
            _ => Err(start.locate(error!(
                Format,
                "'{label}' needs '=' after it, or else is an {}",
                unknown("keyword", &label.to_string(), ["input", "param", "output", "scope", "state"])
            ))),
        }
    }

    fn open_scope(&mut self) -> Result<()> {
        let (start, name) = (self.scanner, self.scanner.name()?);
        let path = self.block.scopes.last().map_or_else(|| name.to_string(), |outer| format!("{outer}/{name}"));
        short("a scope's path", &path).map_err(|error| start.locate(error))?;
        self.block.scopes.push(path.into());
        self.scanner.expect(b'{')
    }

    fn declare_state(&mut self) -> Result<()> {
        let (start, name) = (self.scanner, self.scanner.name()?);
        self.scanner.expect(b':')?;
        let (kind, storage, shape) = (StateKind::read(self)?, Storage::read(self)?, Vec::read(self)?);
        let state = State { name: name.to_string(), kind, shape, storage };
        state.check().at(|| format!("state '{name}'")).map_err(|error| start.locate(error))?;
        if self.block.states.insert(name, self.block.function.states.len()).is_some() {
            return Err(start.locate(error!(Graph, "the state '{}' is declared twice", state.name)));
        }
        self.block.function.states.push(state);
        Ok(())
    }

    fn assignment(&mut self, label: Label<'t>, start: Scanner<'t>) -> Result<()> {
        let mut ahead = self.scanner;
        let (op, inputs) = match (ahead.word(), ahead.peek()) {
            ("", Some(b'@')) | (_, Some(b'[')) => (Op::Constant { value: self.constant()? }, Vec::new()),
            _ => self.call()?,
        };
        let node = Node { name: label.name.as_deref().map(Name::from), ..Node::new(op, inputs) };
        self.define(label, node).map_err(|error| start.locate(error))?;
        if self.scanner.eat(b':') {
            let (start, mut stated) = (self.scanner, vec![self.ty()?]);
            while self.scanner.eat(b',') {
                stated.push(self.ty()?);
            }
            if let Some(node) = self.block.function.nodes().last().filter(|node| node.types != stated) {
                let (found, stated) = (Type::list(&node.types), Type::list(&stated));
                return Err(start.locate(error!(Graph, "{} gives {found}, not {stated}", node.describe())));
            }
        }
        Ok(())
    }

    fn define(&mut self, label: Label<'t>, node: Node) -> Result<()> {
        let id = self.block.function.push(Node { scope: self.block.scopes.last().cloned(), ..node })?;
        match self.block.nodes.entry(label) {
            Entry::Occupied(taken) => Err(error!(Graph, "the value '{}' is defined twice", taken.key())),
            Entry::Vacant(free) => Ok(_ = free.insert(id.node)),
        }
    }

    /// `op(inputs, attributes)`.
    fn call(&mut self) -> Result<(Op, Vec<Id>)> {
        let (start, name, mut inputs) = (self.scanner, self.scanner.word(), Vec::new());
        if name.is_empty() {
            return Err(start.expected("an op or a constant"));
        }
        self.scanner.expect(b'(')?;
        while self.scanner.peek() != Some(b')') && !self.at_key() {
            inputs.push(self.value()?);
            self.separator(b')')?;
        }
        let unary = Unary::ALL.iter().map(|&kind| Op::Unary { kind });
        let mut elementwise = Binary::ALL.iter().map(|&kind| Op::Binary { kind }).chain(unary);
        let names = elementwise.clone().map(|op| op.label()).chain(Op::NAMES.iter().copied());
        let op = match Op::read_attributes(name, self)? {
            Some(op) => op,
            None => {
                let op = elementwise.find(|op| op.label() == name);
                let op = op.ok_or_else(|| start.locate(error!(Format, "{}", unknown("op", name, names))))?;
                self.close(b')').map(|()| op)?
            }
        };
        Ok((op, inputs))
    }

    fn label(&mut self) -> Result<Label<'t>> {
        let name = if self.scanner.peek() == Some(b'%') { None } else { Some(self.scanner.name()?) };
        Ok(Label { tag: self.scanner.tag(name.is_some())?, name })
    }

    fn value(&mut self) -> Result<Id> {
        let (start, label) = (self.scanner, self.label()?);
        let node =
            *self.block.nodes.get(&label).ok_or_else(|| start.locate(missing("value", &label, &self.block.nodes)))?;
        let count = self.block.function.nodes()[node].types.len();
        let output = match self.scanner.eat(b'[') {
            true => self.scanner.number().and_then(|output| self.close(b']').map(|()| Some(output)))?,
            false => (count == 1).then_some(0),
        };
        output.filter(|&output| output < count).map(|output| Id { node, output }).ok_or_else(|| {
            start.locate(error!(Graph, "'{label}' has {count} results; choose one, counting from {label}[0]"))
        })
    }
}

/// Attributes.
impl Parser<'_> {
    fn at_key(&self) -> bool {
        let mut ahead = self.scanner;
        !ahead.word().is_empty() && ahead.peek() == Some(b'=')
    }

    fn separator(&mut self, close: u8) -> Result<()> {
        if self.scanner.peek() == Some(close) || self.scanner.eat(b',') {
            return Ok(());
        }
        Err(self.scanner.expected(format_args!("',' or '{}'", char::from(close))))
    }

    pub(crate) fn close(&mut self, close: u8) -> Result<()> {
        self.scanner.expect(close)
    }

    /// The next of `keys`, unless `close` comes first.
    pub(crate) fn key(&mut self, keys: &[&'static str], close: u8) -> Result<Option<&'static str>> {
        if self.scanner.peek() == Some(close) {
            return Ok(None);
        }
        self.scanner.choice("attribute", keys, |key| key).map(Some)
    }

    pub(crate) fn field<Form, T: Attribute<Form>>(&mut self, key: &str, slot: &mut Option<T>, close: u8) -> Result<()> {
        if slot.is_some() {
            return Err(self.scanner.locate(error!(Format, "the attribute '{key}' is given twice")));
        }
        self.scanner.expect(b'=')?;
        *slot = Some(T::read(self)?);
        self.separator(close)
    }

    pub(crate) fn required<Form, T: Attribute<Form>>(&self, key: &str, slot: Option<T>) -> Result<T> {
        slot.or(T::ABSENT).ok_or_else(|| self.scanner.locate(error!(Format, "the attribute '{key}' is missing")))
    }

    pub(super) fn state(&mut self) -> Result<usize> {
        let (start, name) = (self.scanner, self.scanner.name()?);
        self.block.states.get(&name).copied().ok_or_else(|| start.locate(missing("state", &name, &self.block.states)))
    }

    pub(super) fn constant(&mut self) -> Result<Weight> {
        let start = self.scanner;
        if self.scanner.eat(b'@') {
            let name = self.scanner.name()?;
            let absent = || start.locate(error!(Input, "{}", unknown("weight", &name, self.weights.keys())));
            return self.weights.get(&*name).cloned().ok_or_else(absent);
        }
        let ty = self.ty()?;
        let shape = ty.sizes().ok_or_else(|| start.locate(error!(Format, "a constant's shape must be numbers")))?;
        literal::tensor(&mut self.scanner, ty.dtype, &shape).map(Weight::from)
    }

    pub(super) fn body(&mut self) -> Result<Function> {
        if self.depth == MAX_BODY_DEPTH {
            return Err(self.scanner.locate(error!(Limit, "bodies nest more than {MAX_BODY_DEPTH} deep")));
        }
        self.scanner.expect(b'{')?;
        let outer = std::mem::take(&mut self.block);
        self.depth += 1;
        self.statements(Some(b'}'))?;
        self.depth -= 1;
        self.close(b'}').map(|()| std::mem::replace(&mut self.block, outer).function)
    }
}

pub(super) fn short(what: &str, name: &str) -> Result<()> {
    ensure!(
        name.len() <= MAX_SHARED_NAME,
        Limit,
        "{what} has {} bytes, but the limit is {MAX_SHARED_NAME}",
        name.len()
    );
    Ok(())
}

/// The complaint about a name that is not `known`. Among equally near ones it suggests the latest.
fn missing<K: fmt::Display>(what: &str, name: &K, known: &HashMap<K, usize>) -> Error {
    let mut known: Vec<_> = known.iter().collect();
    known.sort_by_key(|&(_, &index)| std::cmp::Reverse(index));
    error!(Graph, "{}", unknown(what, &name.to_string(), known.iter().map(|(name, _)| name.to_string())))
}
