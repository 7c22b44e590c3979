//! What is checked of a whole model before any of it is translated: its ops, its size and its depth.

use std::collections::{BTreeSet, HashMap};

use frit_base::{Result, bail, ensure};

use super::ops;
use super::proto::{ModelProto, NodeProto, OpsetProto, domain};

const OPSETS: std::ops::RangeInclusive<i64> = 7..=29;
/// Of graphs in nodes and of calls to functions, together.
pub const MAX_DEPTH: usize = 32;
/// With every function written out.
pub const MAX_NODES: usize = 1 << 20;

/// Where each of a model's functions is, by domain, name and overload.
pub struct Functions(HashMap<[String; 3], usize>);

impl Functions {
    pub fn of(model: &ModelProto) -> Self {
        let keys = model.functions.iter().map(|it| [domain(&it.domain), &it.name, &it.overload].map(String::from));
        Self(keys.zip(0..).collect())
    }

    /// The function that `node` calls. An op that frit knows takes precedence.
    pub fn called_by(&self, node: &NodeProto) -> Option<usize> {
        let index = self.0.get(&[domain(&node.domain), &node.op, &node.overload].map(String::from));
        index.copied().filter(|_| ops::find(&node.full_op()).is_none())
    }
}

pub fn check(model: &ModelProto, functions: &Functions) -> Result<()> {
    let mut survey = Survey { model, functions, sizes: HashMap::new(), unsupported: BTreeSet::new() };
    check_opsets(&model.opsets)?;
    model.graph.iter().try_for_each(|graph| survey.nodes(&graph.nodes, 0).map(drop))?;
    let names = Vec::from_iter(survey.unsupported);
    ensure!(names.is_empty(), Unsupported, "the model uses ops that frit does not support: {}", names.join(", "));
    Ok(())
}

fn check_opsets(opsets: &[OpsetProto]) -> Result<()> {
    if let Some(opset) = opsets.iter().find(|it| domain(&it.domain).is_empty() && !OPSETS.contains(&it.version)) {
        let (version, first, last) = (opset.version, OPSETS.start(), OPSETS.end());
        bail!(
            Unsupported,
            "the model has opset {version}, and frit reads {first} to {last}; convert it to one of those"
        );
    }
    Ok(())
}

struct Survey<'a> {
    model: &'a ModelProto,
    functions: &'a Functions,
    /// The nodes in each function that has been surveyed.
    sizes: HashMap<usize, usize>,
    unsupported: BTreeSet<String>,
}

impl Survey<'_> {
    /// How many nodes these come to.
    fn nodes(&mut self, nodes: &[NodeProto], depth: usize) -> Result<usize> {
        ensure!(depth <= MAX_DEPTH, Limit, "graphs and functions are nested more than {MAX_DEPTH} deep");
        let mut total = 0;
        for node in nodes {
            if let Some(index) = self.functions.called_by(node) {
                total += self.function(index, depth + 1)?;
            } else if ops::find(&node.full_op()).is_none() {
                self.unsupported.insert(node.full_op());
            }
            total += 1 + node.graphs().map(|graph| self.nodes(&graph.nodes, depth + 1)).sum::<Result<usize>>()?;
            ensure!(total <= MAX_NODES, Limit, "the model comes to more than {MAX_NODES} nodes");
        }
        Ok(total)
    }

    fn function(&mut self, index: usize, depth: usize) -> Result<usize> {
        if !self.sizes.contains_key(&index) {
            let function = &self.model.functions[index];
            let size = check_opsets(&function.opsets).and_then(|()| self.nodes(&function.nodes, depth))?;
            self.sizes.insert(index, size);
        }
        Ok(self.sizes[&index])
    }
}
