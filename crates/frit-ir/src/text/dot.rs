//! A function as a drawing.

use std::collections::BTreeMap;
use std::fmt::{self, Write};

use super::print::{levels, shared};
use crate::{Function, Op, Type};

/// `function` in Graphviz's language, with a cluster for each scope and each body.
pub fn dot(function: &Function) -> String {
    let mut drawing = Drawing::default();
    drawing.function(function, "n");
    format!("digraph frit {{\nnode [shape=box];\n{}{}}}\n", drawing.nodes, drawing.edges)
}

/// Edges come last, since one inside a cluster would pull both of its ends in.
#[derive(Default)]
struct Drawing {
    nodes: String,
    edges: String,
    clusters: usize,
}

impl Drawing {
    fn open(&mut self, label: &str) {
        self.clusters += 1;
        let _ = writeln!(self.nodes, "subgraph cluster{} {{\nlabel=\"{}\";", self.clusters, Escaped(label));
    }

    fn function(&mut self, function: &Function, prefix: &str) {
        let mut scopes = BTreeMap::<Vec<&str>, Vec<usize>>::new();
        function
            .nodes()
            .iter()
            .enumerate()
            .for_each(|(index, node)| scopes.entry(levels(node)).or_default().push(index));
        let mut open = Vec::new();
        for (levels, members) in scopes {
            let kept = shared(&open, &levels);
            self.nodes += &"}\n".repeat(open.len() - kept);
            levels[kept..].iter().for_each(|level| self.open(level));
            members.into_iter().for_each(|index| self.node(function, index, prefix));
            open = levels;
        }
        self.nodes += &"}\n".repeat(open.len());
        for (index, (name, id)) in function.outputs.iter().enumerate() {
            let _ = writeln!(self.nodes, "{prefix}out{index} [label=\"{}\", shape=ellipse];", Escaped(name));
            let _ = writeln!(self.edges, "{prefix}{} -> {prefix}out{index};", id.node);
        }
    }

    fn node(&mut self, function: &Function, index: usize, prefix: &str) {
        let node = &function.nodes()[index];
        let title = node.title().map(|name| format!("{name}\n")).unwrap_or_default();
        let label = format!("{title}{}\n{}", node.op.label(), Type::list(&node.types));
        let look = match node.op {
            Op::Input { .. } => ", shape=ellipse",
            Op::Param { .. } | Op::Constant { .. } => ", style=filled",
            _ => "",
        };
        let _ = writeln!(self.nodes, "{prefix}{index} [label=\"{}\"{look}];", Escaped(&label));
        for input in &node.inputs {
            let _ = writeln!(self.edges, "{prefix}{} -> {prefix}{index};", input.node);
        }
        for (place, body) in node.op.bodies().into_iter().enumerate() {
            let inner = format!("{prefix}{index}_{place}_");
            self.open(if let Op::If { .. } = node.op { ["then", "otherwise"][place] } else { "body" });
            self.function(body, &inner);
            self.nodes += "}\n";
            for output in 0..body.outputs.len() {
                let _ = writeln!(self.edges, "{inner}out{output} -> {prefix}{index} [style=dashed];");
            }
        }
    }
}

/// The inside of a quoted label.
struct Escaped<'a>(&'a str);

impl fmt::Display for Escaped<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.chars().try_for_each(|letter| match letter {
            '"' | '\\' => write!(f, "\\{letter}"),
            '\n' => f.write_str("\\n"),
            '&' => f.write_str("&amp;"),
            _ => f.write_char(if letter.is_control() { char::REPLACEMENT_CHARACTER } else { letter }),
        })
    }
}
