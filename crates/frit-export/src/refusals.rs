use std::collections::BTreeMap;

use frit_base::{Result, ensure};
use frit_ir::{Function, Node, Op};

/// All that a target cannot express, gathered for one error.
#[derive(Default)]
pub(crate) struct Refusals(BTreeMap<String, (usize, String)>);

impl Refusals {
    /// Notes `what` is wrong with a node, such as `sin` or `add of f64`. Equal complaints are counted.
    pub fn add(&mut self, what: impl Into<String>, node: &Node) {
        self.0.entry(what.into()).or_insert_with(|| (0, node.describe())).0 += 1;
    }

    /// Asks `lacks` about each node, in bodies too. No target has sizes that depend on data.
    pub fn survey(&mut self, function: &Function, lacks: &dyn Fn(&Function, &Node) -> Option<String>) {
        for node in function.nodes() {
            if !function.symbols_from(node).is_empty() {
                self.add(format!("{} to a size that depends on data", node.op.name()), node);
            } else if let Op::Custom { op, .. } = node.op {
                self.add(format!("the custom op '{}', which has no decomposition", op.name()), node);
            } else if let Some(what) = lacks(function, node) {
                self.add(what, node);
            }
            node.op.bodies().into_iter().for_each(|body| self.survey(body, lacks));
        }
    }

    pub fn check(&self, target: &str) -> Result<()> {
        let line = |(what, (count, first)): (&String, &(usize, String))| match count {
            1 => format!("\n  {what}: {first}"),
            _ => format!("\n  {what}: {first}, and {} more", count - 1),
        };
        ensure!(
            self.0.is_empty(),
            Unsupported,
            "the export to {target} lacks:{}",
            String::from_iter(self.0.iter().map(line))
        );
        Ok(())
    }
}
