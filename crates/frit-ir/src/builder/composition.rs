//! Graphs made of other graphs, of their parts, or of text.

use std::collections::{BTreeMap, HashMap};
use std::hash::Hash;

use frit_base::{Context, Result, ensure, error, unknown};

use crate::compose::{self, Joint, Link};
use crate::{Function, Graph, Id, Name, Tensor, Value, Weights, text};

impl Graph {
    /// Copies `other` into the current scope with the given `inputs`, and returns the `outputs` of these names.
    ///
    /// Its symbols become the sizes of the inputs. A param is shared with one of the same name here, so
    /// make `other` [`renamed`](Self::renamed) for weights of its own. Each copy has its own caches.
    ///
    /// ```
    /// # use frit_ir::{DType, Graph, dims};
    /// let block = Graph::new();
    /// let x = block.input("x", DType::F32, dims!["rows", 8]);
    /// block.output("y", x.linear(block.param("weight", DType::F32, [8, 8])).relu());
    ///
    /// let graph = Graph::new();
    /// let mut x = graph.input("x", DType::F32, dims!["tokens", 8]);
    /// for _ in 0..3 {
    ///     [x] = graph.splice(&block, &[("x", x)], ["y"]);
    /// }
    /// assert_eq!(x.shape(), dims!["tokens", 8]);
    /// ```
    #[track_caller]
    pub fn splice<'g, const N: usize>(
        &'g self,
        other: &Self,
        inputs: &[(&str, Value<'g>)],
        outputs: [&str; N],
    ) -> [Value<'g>; N] {
        let results = self.splice_many(other, inputs, &outputs);
        std::array::from_fn(|index| results[index])
    }

    /// [`splice`](Self::splice) for any number of outputs.
    #[doc(hidden)]
    #[track_caller]
    pub fn splice_many<'g>(&'g self, other: &Self, inputs: &[(&str, Value<'g>)], outputs: &[&str]) -> Vec<Value<'g>> {
        let mut arguments = Vec::new();
        for &(name, value) in inputs {
            arguments.extend(self.own(value).map(|id| (name, id)));
        }
        let spliced = other.finish().and_then(|other| self.copy(&other, &arguments, outputs));
        match spliced.at(|| "the spliced graph") {
            Ok(ids) => ids.into_iter().map(|id| self.value(id)).collect(),
            Err(error) => vec![self.fail(error); outputs.len()],
        }
    }

    fn copy(&self, other: &Function, inputs: &[(&str, Id)], outputs: &[&str]) -> Result<Vec<Id>> {
        let declared: BTreeMap<Name, _> = other.inputs().into_iter().collect();
        let mut arguments = HashMap::new();
        for &(name, id) in inputs {
            ensure!(declared.contains_key(name), Graph, "{}", unknown("input", name, declared.keys()));
            ensure!(arguments.insert(name.into(), id).is_none(), Graph, "input '{name}' is given twice");
        }
        for name in declared.keys() {
            ensure!(arguments.contains_key(name), Graph, "input '{name}' is missing");
        }
        let draft = &mut *self.0.borrow_mut();
        let results = Joint::new(&mut draft.function).splice(other, &mut arguments, draft.scope.as_ref())?;
        let results: BTreeMap<Name, Id> = results.into_iter().collect();
        let absent = |name| error!(Graph, "{}", unknown("output", name, results.keys()));
        outputs.iter().map(|&name| results.get(name).copied().ok_or_else(|| absent(name))).collect()
    }

    /// A copy in which each input, param, output and cache has the name that `rename` gives it.
    pub fn renamed(&self, rename: impl FnMut(&str) -> String) -> Result<Self> {
        Self::verified(compose::rename(&self.finish()?, rename)?)
    }

    /// This graph and then `next`, whose inputs take the outputs of the same name. A sole input takes a sole
    /// output of any name. Inputs and outputs that are left over are those of the result.
    ///
    /// Inputs and params of one name are shared, here and in [`beside`](Self::beside) and [`merge`](Self::merge).
    pub fn chain(&self, next: &Self) -> Result<Self> {
        Self::verified(compose::join(&[self.finish()?, next.finish()?], Link::Chain)?)
    }

    /// This graph and `other` side by side, with the inputs and outputs of both. No two outputs may have one name.
    pub fn beside(&self, other: &Self) -> Result<Self> {
        Self::verified(compose::join(&[self.finish()?, other.finish()?], Link::Apart)?)
    }

    /// The part that computes the values called `outputs` from those called `inputs`.
    ///
    /// A name is that of an input, a param, an output or a [`named`](Value::named) value, with its scope and a `/`
    /// before it if need be. Inputs of this graph that are still needed, if only for a size, follow the given ones.
    pub fn extract(&self, inputs: &[&str], outputs: &[&str]) -> Result<Self> {
        Self::verified(compose::extract(&self.finish()?, inputs, outputs)?)
    }

    /// Cuts the graph into parts by the key that each op's name and scope give; either is empty if it has none.
    ///
    /// The parts run in order. The first takes all inputs of this graph, and a later one takes some of those and
    /// outputs of earlier parts, by name. A key has several parts if its ops come both before and after another's.
    /// Params and constants go wherever they are read, unused ops are dropped, and a cache must stay in one part.
    pub fn partition<K: Clone + Eq + Hash>(&self, mut key: impl FnMut(&str, &str) -> K) -> Result<Vec<(K, Self)>> {
        let parts = compose::partition(&self.finish()?, |_, node| {
            key(node.title().map_or("", |name| name), node.scope.as_deref().unwrap_or_default())
        })?;
        parts.into_iter().map(|(key, part)| Ok((key, Self::verified(part)?))).collect()
    }

    /// [`partition`](Self::partition) by the first `depth` levels of each scope: 1 keeps `layers.3/attention` with
    /// `layers.3/mlp`.
    pub fn partition_by_scope(&self, depth: usize) -> Result<Vec<(String, Self)>> {
        self.partition(|_, scope| scope.split('/').take(depth).collect::<Vec<_>>().join("/"))
    }

    /// Undoes a [`partition`](Self::partition): an input takes the earlier input, or else output, of the same name.
    /// The result gives the outputs that no part takes, in the order of the parts.
    pub fn merge<'p>(parts: impl IntoIterator<Item = &'p Self>) -> Result<Self> {
        Self::verified(compose::join(&parts.into_iter().map(Self::finish).collect::<Result<Vec<_>>>()?, Link::Merge)?)
    }

    /// The graph's text form, and the large constants that it refers to by name.
    pub fn to_text(&self) -> Result<(String, BTreeMap<String, Tensor>)> {
        let mut weights = Weights::new();
        let text = text::print(&self.finish()?, &mut weights);
        Ok((text, weights.into_iter().map(|(name, value)| Ok((name, value.to_tensor()?))).collect::<Result<_>>()?))
    }

    /// Reads a graph's text form, in which `@name` stands for one of the `constants`.
    pub fn from_text(text: &str, constants: &BTreeMap<String, Tensor>) -> Result<Self> {
        let weights = constants.iter().map(|(name, tensor)| (name.clone(), tensor.clone().into())).collect();
        text::parse(text, &weights).map(Self::from)
    }

    fn verified(function: Function) -> Result<Self> {
        function.verify().map(|()| function.into())
    }
}
