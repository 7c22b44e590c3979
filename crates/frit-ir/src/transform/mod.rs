//! Derivatives and batching. Each transform adds ordinary nodes to a graph, so they compose to any order.
//!
//! There is one table of [`rules`], for the primitives, in reverse mode. A composite's gradient is that of its
//! decomposition, and forward mode is the gradient of a gradient.

mod batch;
mod control;
mod reverse;
mod rules;

use std::sync::atomic::{AtomicUsize, Ordering};

use frit_base::{Result, ensure, error};

pub(crate) use reverse::pull;

use crate::{Function, Graph, Id, Name, Op, Type, Value};

impl Value<'_> {
    /// The gradient of this value, which must have one element, with respect to each of `inputs`.
    ///
    /// The inputs may be any float values of the graph. One that has no effect gets zeros.
    ///
    /// ```
    /// # use frit_ir::{DType, Graph, dims};
    /// let graph = Graph::new();
    /// let x = graph.input("x", DType::F32, dims![]);
    /// let slope = (x * x * x).grad(&[x])[0];
    /// graph.output("curvature", slope.grad(&[x])[0]);
    /// # let outputs = frit_ir::Interpreter::default().run(&graph.finish()?, &[frit_ir::Tensor::scalar(2.0f32)])?;
    /// # assert_eq!(outputs[0].values::<f32>()?, [12.0]);
    /// # Ok::<(), frit_base::Error>(())
    /// ```
    #[track_caller]
    pub fn grad(self, inputs: &[Self]) -> Vec<Self> {
        or_zeros(self.gradients(inputs, false), inputs)
    }

    /// [`grad`](Self::grad), with `None` for an input that has no effect. With `recompute`, the values within each
    /// outermost scope are computed again rather than kept, and the result must not be differentiated further.
    #[doc(hidden)]
    #[track_caller]
    pub fn gradients(self, inputs: &[Self], recompute: bool) -> Vec<Option<Self>> {
        let (graph, ty) = (self.graph(), self.ty());
        if ty.count().as_number() != Some(1) {
            graph.fail(error!(Graph, "only a value of one element has a gradient, not {ty}; sum it, or use vjp"));
        }
        let one = self.filled(1.0);
        graph.require(&[&[self], inputs].concat(), paired("cotangent", &[self], &[one]));
        pull(graph, &[(self, one)], inputs, recompute)
    }

    /// The Hessian of this value, which must have one element, times `vectors`: one for each of `inputs`.
    #[track_caller]
    pub fn hvp(self, inputs: &[Self], vectors: &[Self]) -> Vec<Self> {
        // A Hessian is symmetric, so one more pass in reverse does what a forward one would.
        self.graph().vjp(&self.grad(inputs), vectors, inputs)
    }

    /// The same elements, through which no gradient passes.
    #[track_caller]
    pub fn stop_gradient(self) -> Self {
        self.graph().apply(Op::StopGradient, &[self])
    }

    /// Exactly the elements of `rounded`, but with the gradient of this value, which must be finite.
    #[track_caller]
    pub fn straight_through(self, rounded: Self) -> Self {
        rounded.stop_gradient() + (self - self.stop_gradient())
    }

    /// A value of this one's type, with `number` in every element.
    pub(crate) fn filled(self, number: f64) -> Self {
        self.graph().scalar(self.dtype(), number).broadcast(self.shape())
    }
}

impl Graph {
    /// Reverse mode: for each of `inputs`, the gradient of the sum of all `outputs` times their `cotangents`.
    #[track_caller]
    pub fn vjp<'g>(&'g self, outputs: &[Value<'g>], cotangents: &[Value<'g>], inputs: &[Value<'g>]) -> Vec<Value<'g>> {
        self.require(&[outputs, cotangents, inputs].concat(), paired("cotangent", outputs, cotangents));
        let seeds: Vec<_> = outputs.iter().copied().zip(cotangents.iter().copied()).collect();
        or_zeros(pull(self, &seeds, inputs, false), inputs)
    }

    /// Forward mode: how fast each of `outputs` changes as the `inputs` move along their `tangents`.
    #[track_caller]
    pub fn jvp<'g>(&'g self, outputs: &[Value<'g>], inputs: &[Value<'g>], tangents: &[Value<'g>]) -> Vec<Value<'g>> {
        self.require(tangents, paired("tangent", inputs, tangents));
        // A gradient is linear in its cotangents, so its own gradient by them is the Jacobian, whatever they are.
        let cotangents: Vec<_> = outputs.iter().map(|output| output.filled(0.0)).collect();
        self.vjp(&self.vjp(outputs, &cotangents, inputs), tangents, &cotangents)
    }

    /// Applies `body` to each entry along the first axis of the `mapped` values, and stacks its results.
    ///
    /// The body builds a graph of its own, which sees one entry of each mapped value, and then the `shared` values
    /// whole. Its ops become ops on the whole batch. A body in which an entry reaches a branch or a loop, or decides
    /// a size, runs once for each entry instead.
    ///
    /// ```
    /// # use frit_ir::{DType, Graph, dims};
    /// let graph = Graph::new();
    /// let (examples, weight) = (graph.input("x", DType::F32, dims!["batch", 3]), graph.param("w", DType::F32, [3]));
    /// let each = graph.vmap(&[examples], &[weight], |given| (given[0] * given[1]).sum(0).tanh().grad(&given[1..]));
    /// assert_eq!(each[0].shape(), dims!["batch", 3]);
    /// ```
    #[track_caller]
    pub fn vmap<'g>(
        &'g self,
        mapped: &[Value<'g>],
        shared: &[Value<'g>],
        body: impl for<'b> FnOnce(&[Value<'b>]) -> Vec<Value<'b>>,
    ) -> Vec<Value<'g>> {
        let batch = mapped.first().and_then(|first| first.shape().first().cloned());
        if batch.is_none() || mapped.iter().any(|value| value.shape().first() != batch.as_ref()) {
            self.fail(error!(Graph, "vmap needs values whose first axes are of one size, not {mapped:?}"));
        }
        let entry = |value: &Value<'_>| Type::new(value.dtype(), value.shape().into_iter().skip(1));
        let (body, count) = self.nested(mapped.iter().map(entry).chain(shared.iter().map(|value| value.ty())), body);
        batch::map(self, &body, mapped, shared, batch.unwrap_or(0.into()))
            .unwrap_or_else(|error| vec![self.fail(error); count])
    }

    /// Keeps the mistake if `checked` is one, or if a value is not a float of this graph.
    #[track_caller]
    fn require(&self, values: &[Value<'_>], checked: Result<()>) {
        for &value in values {
            if self.own(value).is_some() && !value.dtype().is_float() {
                self.fail(error!(Graph, "only floats have derivatives, not {value:?}"));
            }
        }
        if let Err(error) = checked {
            self.fail(error);
        }
    }

    /// A symbol that is new here, and also in whatever graph this one becomes a part of.
    fn new_symbol(&self) -> Name {
        static NEXT: AtomicUsize = AtomicUsize::new(0);
        let taken = self.draft().map(|function| crate::compose::symbols(&function)).unwrap_or_default();
        loop {
            let name = Name::from(format!("trips.{}", NEXT.fetch_add(1, Ordering::Relaxed)));
            if !taken.contains(&name) {
                return name;
            }
        }
    }

    /// Copies the part of `function` that its first `outputs` need, and gives those.
    ///
    /// The `known` symbols have their values already, from an earlier run of the same function.
    fn replay<'g>(
        &'g self,
        function: &Function,
        arguments: &[Value<'g>],
        outputs: usize,
        known: &[Name],
    ) -> Vec<Value<'g>> {
        let wanted: Vec<Id> = function.outputs.iter().take(outputs).map(|&(_, id)| id).collect();
        let (mut arguments, mut copies) = (arguments.iter().copied(), Vec::<Vec<Value<'g>>>::new());
        for (node, is_needed) in function.nodes().iter().zip(function.needed(wanted.iter().map(|id| id.node), &[])) {
            let inputs = || node.inputs.iter().map(|id| copies[id.node][id.output]).collect::<Vec<_>>();
            let apply =
                |op: Op| self.within(node.scope.as_deref(), || self.apply_many(op, &inputs(), node.types.len()));
            let results = match &node.op {
                Op::Input { .. } => arguments.next().into_iter().collect(),
                _ if !is_needed => Vec::new(),
                Op::Measure { size } if known.contains(size) => inputs(),
                Op::While { body, trips: Some(trips), stacked } if known.contains(trips) => {
                    let again =
                        apply(Op::While { body: body.clone(), trips: Some(self.new_symbol()), stacked: *stacked });
                    again.iter().zip(&node.types).map(|(value, ty)| value.conform(&ty.shape)).collect()
                }
                op => apply(op.clone()),
            };
            copies.push(results);
        }
        wanted.iter().map(|id| copies[id.node][id.output]).collect()
    }

    fn within<T>(&self, scope: Option<&str>, build: impl FnOnce() -> T) -> T {
        match scope {
            Some(scope) => self.scope(scope, build),
            None => build(),
        }
    }
}

/// Checks that each of `values` has a partner of its own type.
fn paired(what: &str, values: &[Value<'_>], partners: &[Value<'_>]) -> Result<()> {
    let fits = values.iter().map(|value| value.ty()).eq(partners.iter().map(|partner| partner.ty()));
    ensure!(fits, Graph, "the {what}s must be {values:?}, not {partners:?}");
    Ok(())
}

pub(crate) fn or_zeros<'g>(gradients: Vec<Option<Value<'g>>>, inputs: &[Value<'g>]) -> Vec<Value<'g>> {
    gradients.into_iter().zip(inputs).map(|(gradient, input)| gradient.unwrap_or_else(|| input.filled(0.0))).collect()
}
