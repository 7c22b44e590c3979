//! A function to its text.

use std::collections::HashSet;
use std::fmt::{Display, Write};

use super::literal::Elements;
use super::table::Table;
use super::{Attribute, Quoted, VERSION};
use crate::{Function, Id, Name, Node, Op, State, Weight, Weights};

/// The most elements in a constant that is written out.
const MAX_LITERAL: usize = 32;
/// How many levels of a scope get a block of their own.
const SCOPE_LEVELS: usize = 8;

/// The text of `function`. Constants that are large or packed are put in `weights`, and referred to by name.
pub fn print(function: &Function, weights: &mut Weights) -> String {
    let text = format!("frit graph {VERSION}\n");
    let mut printer = Printer { text, depth: 0, states: &function.states, table: Table::new(weights, function) };
    printer.function(function);
    printer.text + "\n"
}

/// The blocks that a node is in, outermost first.
pub(super) fn levels(node: &Node) -> Vec<&str> {
    node.scope.iter().flat_map(|scope| scope.splitn(SCOPE_LEVELS, '/')).collect()
}

/// How many levels two scopes have in common.
pub(super) fn shared(a: &[&str], b: &[&str]) -> usize {
    a.iter().zip(b).take_while(|(a, b)| a == b).count()
}

pub(crate) struct Printer<'a> {
    text: String,
    depth: usize,
    states: &'a [State],
    table: Table<'a>,
}

impl Printer<'_> {
    pub(super) fn put(&mut self, piece: impl Display) {
        let _ = write!(self.text, "{piece}");
    }

    /// Separates an item from the one before it, if there is one.
    pub(super) fn comma(&mut self) {
        if !self.text.ends_with(['(', '[', '{']) {
            self.text.push_str(", ");
        }
    }

    fn line(&mut self, start: impl Display) {
        let indent = 2 * self.depth;
        self.put(format_args!("\n{:indent$}{start}", ""));
    }

    fn close(&mut self, blocks: usize) {
        for _ in 0..blocks {
            self.depth -= 1;
            self.line('}');
        }
    }

    pub(crate) fn field<Form, T: Attribute<Form>>(&mut self, key: &str, value: &T) {
        if T::ABSENT.as_ref() != Some(value) {
            self.comma();
            self.put(format_args!("{key}="));
            value.write(self);
        }
    }

    pub(super) fn state(&mut self, index: usize) {
        self.put(Quoted(self.states.get(index).map_or("", |state| &state.name)));
    }

    /// Writes a constant, and tells whether that shows its type.
    pub(super) fn constant(&mut self, value: &Weight, name: Option<&Name>) -> bool {
        if let Weight::Dense(tensor) = value
            && value.size() <= MAX_LITERAL * value.dtype().size()
        {
            self.put(format_args!("{} {{{}}}", value.ty(), Elements(tensor)));
            return true;
        }
        let name = self.table.store(name.map_or("constant", |name| name), value);
        self.put(format_args!("@{}", Quoted(&name)));
        false
    }

    pub(super) fn body(&mut self, body: &Function) {
        self.put('{');
        self.depth += 1;
        self.function(body);
        self.close(1);
    }

    fn function(&mut self, function: &Function) {
        for State { name, kind, shape, storage } in &function.states {
            self.line(format_args!("state {}: {} {}{shape:?}", Quoted(name), kind.name(), storage.name()));
        }
        let labels = labels(function);
        let value = |id: Id| {
            let (label, count) = (&labels[id.node], function.node(id).types.len());
            std::fmt::from_fn(
                move |f| if count == 1 { f.write_str(label) } else { write!(f, "{label}[{}]", id.output) },
            )
        };
        let mut open = Vec::new();
        for (node, label) in function.nodes().iter().zip(&labels) {
            let levels = levels(node);
            let kept = shared(&open, &levels);
            self.close(open.len() - kept);
            for level in &levels[kept..] {
                self.line(format_args!("scope {} {{", Quoted(level)));
                self.depth += 1;
            }
            open = levels;
            self.node(node, label, node.inputs.iter().map(|&id| value(id)));
        }
        self.close(open.len());
        for (name, id) in &function.outputs {
            self.line(format_args!("output {} = {}", Quoted(name), value(*id)));
        }
    }

    fn node(&mut self, node: &Node, label: &str, inputs: impl Iterator<Item = impl Display>) {
        let op = &node.op;
        if let (Op::Input { ty, .. } | Op::Param { ty, .. }, None) = (op, &node.name) {
            return self.line(format_args!("{} {label}: {ty}", op.name()));
        }
        self.line(format_args!("{label} = "));
        if let Op::Constant { value } = op {
            if self.constant(value, node.name.as_ref()) {
                return;
            }
        } else {
            // A label such as `add` already says what the attribute would.
            let is_kind = matches!(op, Op::Unary { .. } | Op::Binary { .. });
            self.put(format_args!("{}(", if is_kind { op.label() } else { op.name() }));
            for input in inputs {
                self.comma();
                self.put(input);
            }
            if !is_kind {
                op.write_attributes(self);
            }
            self.put(')');
        }
        for (index, ty) in node.types.iter().enumerate() {
            self.put(format_args!("{}{ty}", if index == 0 { " : " } else { ", " }));
        }
    }
}

/// What each node is called in the text: its name, with its number if the name is missing or taken.
fn labels(function: &Function) -> Vec<String> {
    let mut taken = HashSet::new();
    let labels = function.nodes().iter().enumerate().map(|(index, node)| match node.name.as_ref().or(node.title()) {
        Some(name) if taken.insert(name) => Quoted(name).to_string(),
        Some(name) => format!("{}%{index}", Quoted(name)),
        None => format!("%{index}"),
    });
    labels.collect()
}
