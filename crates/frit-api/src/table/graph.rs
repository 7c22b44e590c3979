//! What a graph does itself. Where Rust takes a closure for a body, these take a graph.

use std::collections::BTreeMap;

use frit::{DType, Dim, Graph, Operand, Tensor, Tensors, Value};
use frit_base::{Result, ensure, unknown};

use crate::building::{Shape, Term, kept};
use crate::macros::{records, rows};

type Values<'g> = Vec<Value<'g>>;

rows! { _cx:
    /// An empty graph.
    Quick Graph.new() -> Graph = Graph::new();
    /// Reads a graph's text form, in which `@name` stands for one of the constants.
    Quick Graph.from_text(text: &str, constants: Option<Tensors>) -> Graph = {
        let constants = constants.into_iter().flatten().map(|(name, value)| Ok((name, kept(&value)?)));
        Graph::from_text(text, &constants.collect::<Result<_>>()?)?
    };
    /// Joins parts in order. An input takes the earlier output of its name.
    Quick Graph.merge(parts: Vec<Graph>) -> Graph = Graph::merge(&parts)?;

    /// Declares a value that each run is given. A name in its shape stands for a size that may vary.
    Quick Graph.input(graph: &Graph, name: &str, dtype: DType, shape: Shape) -> Value = graph.input(name, dtype, shape.0);
    /// Declares a value, such as a weight, that is set once for many runs.
    Quick Graph.param(graph: &Graph, name: &str, dtype: DType, shape: Shape) -> Value = graph.param(name, dtype, shape.0);
    /// A copy of a tensor, as part of the graph.
    Quick Graph.constant(graph: &Graph, value: &Tensor) -> Value = graph.constant(kept(value)?);
    /// One number of the given type.
    Quick Graph.scalar(graph: &Graph, dtype: DType, value: f64) -> Value = Term::Float(value).into_value(graph, dtype);
    /// The `i64`s from 0 up to the count.
    Quick Graph.iota(graph: &Graph, count: Dim) -> Value = graph.iota(count);
    /// The value of a size, as an `i64`.
    Quick Graph.size(graph: &Graph, dim: Dim) -> Value = graph.size(dim);
    /// Makes a value a result of the graph.
    Quick Graph.output(graph: &Graph, name: &str, value: Value) -> () = graph.output(name, value);
    /// Puts the ops from here on in a part of the model, such as `layer0/attention`, or in none.
    Quick Graph.set_scope(graph: &Graph, path: Option<&str>) -> () = graph.set_scope(path.filter(|path| !path.is_empty()));
    /// Makes the checks that no single op shows, such as that names are unique.
    Quick Graph.check(graph: &Graph) -> () = graph.check()?;

    /// The outputs of the first graph if the scalar condition holds, else those of the second. Both take the arguments as
    /// their inputs, in order.
    Quick Graph.branch(graph: &Graph, condition: Value, arguments: Values, if_true: Graph, if_false: Graph) -> Values =
        graph.branch(condition, &arguments, as_body(if_true, &arguments)?, as_body(if_false, &arguments)?);
    /// Repeats the body while the scalar condition holds. It takes the arguments as its inputs, and gives a new condition
    /// and new values for the first of them. Those values at the end are the results.
    Quick Graph.repeat(graph: &Graph, condition: Value, arguments: Values, body: Graph) -> Values =
        graph.repeat(condition, &arguments, as_body(body, &arguments)?);
    /// Repeats a body whose last outputs are stacked, along a first axis whose size is the new symbol `trips`.
    Quick Graph.scan(graph: &Graph, condition: Value, arguments: Values, trips: &str, stacked: usize, body: Graph) -> Values =
        graph.scan(condition, &arguments, trips, stacked, as_body(body, &arguments)?);
    /// Applies the body to each entry of the first axis of the mapped values. Its inputs are those entries, then the shared.
    Quick Graph.vmap(graph: &Graph, mapped: Values, shared: Values, body: Graph) -> Values =
        graph.vmap(&mapped, &shared, as_body(body, &[&mapped[..], &shared].concat())?);
    /// Reverse mode: for each of the inputs, the gradient of the sum of all outputs times their cotangents.
    Quick Graph.vjp(graph: &Graph, outputs: Values, cotangents: Values, inputs: Values) -> Values = graph.vjp(&outputs, &cotangents, &inputs);
    /// Forward mode: how fast each output changes as the inputs move along their tangents.
    Quick Graph.jvp(graph: &Graph, outputs: Values, inputs: Values, tangents: Values) -> Values = graph.jvp(&outputs, &inputs, &tangents);

    /// Copies another graph here with values for its inputs, and gives the outputs that are named.
    Quick Graph.splice(graph: &Graph, other: Graph, inputs: BTreeMap<String, Value>, outputs: Vec<&str>) -> Values =
        graph.splice_many(&other, &Vec::from_iter(inputs.iter().map(|(name, &value)| (&**name, value))), &outputs);
    /// A copy in which some inputs, params, outputs and states have new names.
    Quick Graph.renamed(graph: &Graph, names: BTreeMap<String, String>) -> Graph = renamed(graph, &names)?;
    /// This graph and then another, whose inputs take the outputs of the same name.
    Quick Graph.chain(graph: &Graph, other: Graph) -> Graph = graph.chain(&other)?;
    /// This graph and another side by side.
    Quick Graph.beside(graph: &Graph, other: Graph) -> Graph = graph.beside(&other)?;
    /// The part that computes the named outputs from the named inputs.
    Quick Graph.extract(graph: &Graph, inputs: Vec<&str>, outputs: Vec<&str>) -> Graph = graph.extract(&inputs, &outputs)?;
    /// Cuts the graph into parts that run in order, by so many levels of its scopes.
    Quick Graph.partition_by_scope(graph: &Graph, depth: usize) -> Vec<(String, Graph)> = graph.partition_by_scope(depth)?;
    /// The graph's text form.
    Quick Graph.to_text(graph: &Graph) -> (String, Tensors) = graph.to_text()?;
}

/// What builds a copy of `body` on the values that stand for the `arguments`.
fn as_body(body: Graph, arguments: &[Value<'_>]) -> Result<impl for<'b> FnOnce(&[Value<'b>]) -> Values<'b> + use<>> {
    let (body, given) = (body.into_body()?, arguments.len());
    let wanted = body.inputs().len();
    ensure!(
        given == wanted && given > 0,
        Graph,
        "the body has {wanted} inputs for {given} arguments, and needs at least one"
    );
    fn for_any_graph<F: for<'b> FnOnce(&[Value<'b>]) -> Values<'b>>(build: F) -> F {
        build
    }
    Ok(for_any_graph(move |given| {
        let graph = given[0].graph();
        graph.inline(&body, given).unwrap_or_else(|cause| vec![graph.fail(cause); body.outputs.len()])
    }))
}

fn renamed(graph: &Graph, names: &BTreeMap<String, String>) -> Result<Graph> {
    let mut known = Vec::new();
    let renamed = graph.renamed(|name| {
        known.push(name.to_owned());
        names.get(name).map_or(name, String::as_str).to_owned()
    })?;
    names.keys().try_for_each(|name| {
        ensure!(known.contains(name), Graph, "{}", unknown("name", name, &known));
        Ok(())
    })?;
    Ok(renamed)
}

records! {
    /// A part of a graph.
    Part(it: (String, Graph)) {
        /// The scope of its ops.
        scope: String = it.0,
        /// The part.
        graph: Graph = it.1,
    }

    /// A graph as text.
    GraphText(it: (String, Tensors)) {
        /// The text.
        text: String = it.0,
        /// The large constants, which it refers to by name.
        constants: Tensors = it.1,
    }
}
