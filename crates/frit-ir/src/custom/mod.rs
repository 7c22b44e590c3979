//! Ops that a library's user defines, and the process's register of them.

mod attributes;
mod kernel;

use std::fmt;
use std::sync::{PoisonError, RwLock};

use frit_base::{Result, bail, ensure, error};

pub use self::attributes::Attributes;
pub(crate) use self::attributes::Setting;
pub use self::kernel::KernelCall;
use crate::{Function, Graph, Op, Type, Value};

type Shapes = dyn Fn(&[Type], &Attributes) -> Result<Vec<Type>> + Send + Sync;
type Decomposition = dyn for<'g> Fn(&[Value<'g>], &Attributes) -> Result<Vec<Value<'g>>> + Send + Sync;
type Kernel = dyn Fn(&mut KernelCall<'_>) -> Result<()> + Send + Sync;
type Gradient = dyn for<'g> Fn(&GradientCall<'_, 'g>) -> Result<Vec<Option<Value<'g>>>> + Send + Sync;

/// In the order of registration. Graphs refer to them, so none is ever removed.
static REGISTER: RwLock<Vec<Custom>> = RwLock::new(Vec::new());

/// An op of your own, which [`Graph::custom`] adds to a graph once it is [registered](Self::register).
///
/// It needs a [decomposition](Self::decomposition), a [kernel](Self::kernel) or both. Its results must depend on its
/// inputs and attributes alone, since the compiler computes it ahead, once for equal nodes, or not at all.
///
/// ```
/// # use frit_ir::{Attributes, CustomOp, DType, Graph, dims};
/// CustomOp::new("acme.swish", |inputs, _| Ok(inputs.to_vec()))
///     .decomposition(|x, attributes| Ok(vec![x[0] * (x[0] * attributes.number("beta")? as f32).sigmoid()]))
///     .register()?;
///
/// let graph = Graph::new();
/// let x = graph.input("x", DType::F32, dims!["rows"]);
/// let [y] = graph.custom("acme.swish", &[x], Attributes::default().with_number("beta", 1.5));
/// graph.output("y", y);
/// graph.check()?;
/// # Ok::<(), frit_base::Error>(())
/// ```
#[must_use = "an op is unknown until it is registered"]
pub struct CustomOp {
    name: String,
    shapes: Box<Shapes>,
    decomposition: Option<Box<Decomposition>>,
    kernel: Option<Box<Kernel>>,
    gradient: Option<Box<Gradient>>,
}

/// What the [gradient](CustomOp::gradient) of a custom op is built from.
#[derive(Debug)]
#[non_exhaustive]
pub struct GradientCall<'a, 'g> {
    /// The node's inputs.
    pub inputs: &'a [Value<'g>],
    /// Its results.
    pub outputs: &'a [Value<'g>],
    /// The gradient by each result. It is zero for one that has no effect.
    pub cotangents: &'a [Value<'g>],
    /// Its attributes.
    pub attributes: &'a Attributes,
}

impl CustomOp {
    /// An op whose `shapes` function gives the type of each result, or refuses the inputs. Those may come from a file, so it
    /// must check how many there are, beyond the first.
    ///
    /// The name has a dot, with its owner in front: `acme.swish`. That is also the op `swish` of the ONNX domain `acme`.
    pub fn new(
        name: impl Into<String>,
        shapes: impl Fn(&[Type], &Attributes) -> Result<Vec<Type>> + Send + Sync + 'static,
    ) -> Self {
        Self { name: name.into(), shapes: Box::new(shapes), decomposition: None, kernel: None, gradient: None }
    }

    /// Defines it by built-in ops, and custom ones that were registered earlier. It then runs on every device, and
    /// can be differentiated and exported.
    pub fn decomposition(
        self,
        build: impl for<'g> Fn(&[Value<'g>], &Attributes) -> Result<Vec<Value<'g>>> + Send + Sync + 'static,
    ) -> Self {
        Self { decomposition: Some(Box::new(build)), ..self }
    }

    /// Computes it on the CPU, which prefers this to a decomposition.
    pub fn kernel(self, run: impl Fn(&mut KernelCall<'_>) -> Result<()> + Send + Sync + 'static) -> Self {
        Self { kernel: Some(Box::new(run)), ..self }
    }

    /// Builds the gradient by each input, or `None` where there is none. This takes the place of the decomposition's.
    pub fn gradient(
        self,
        build: impl for<'g> Fn(&GradientCall<'_, 'g>) -> Result<Vec<Option<Value<'g>>>> + Send + Sync + 'static,
    ) -> Self {
        Self { gradient: Some(Box::new(build)), ..self }
    }

    /// Makes it known to every graph, package and ONNX model that this process builds or opens from now on.
    pub fn register(self) -> Result<()> {
        let name = &self.name;
        let is_plain = |part: &str| !part.is_empty() && part.bytes().all(|it| it.is_ascii_alphanumeric() || it == b'_');
        let is_owned = name.contains('.') && name.split('.').all(is_plain);
        ensure!(
            is_owned,
            Input,
            "a custom op has a name like acme.swish, of ASCII letters, digits and _, not '{name}'"
        );
        let is_defined = self.decomposition.is_some() || self.kernel.is_some();
        ensure!(is_defined, Input, "the custom op '{name}' needs a decomposition or a kernel");
        let mut register = REGISTER.write().unwrap_or_else(PoisonError::into_inner);
        ensure!(register.iter().all(|it| it.name() != name), Input, "the custom op '{name}' is registered already");
        let place = register.len();
        register.push(Custom { place, op: Box::leak(Box::new(self)) });
        Ok(())
    }
}

impl fmt::Debug for CustomOp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CustomOp").field("name", &self.name).finish_non_exhaustive()
    }
}

/// A registered [`CustomOp`].
#[derive(Clone, Copy, Debug)]
pub struct Custom {
    place: usize,
    op: &'static CustomOp,
}

impl PartialEq for Custom {
    fn eq(&self, other: &Self) -> bool {
        self.place == other.place
    }
}

impl Custom {
    /// The op of this name.
    pub fn find(name: &str) -> Result<Self> {
        let register = REGISTER.read().unwrap_or_else(PoisonError::into_inner);
        let found = register.iter().find(|it| it.name() == name).copied();
        found.ok_or_else(|| error!(Unsupported, "the custom op '{name}' is not registered in this program"))
    }

    /// What it was registered as.
    pub fn name(self) -> &'static str {
        &self.op.name
    }

    /// Whether the CPU can run it whole.
    pub fn has_kernel(self) -> bool {
        self.op.kernel.is_some()
    }

    /// Whether its decomposition can stand for it in a transform, with no gradient of its own to lose.
    pub(crate) fn is_transparent(self) -> bool {
        self.op.decomposition.is_some() && self.op.gradient.is_none()
    }

    pub(crate) fn types(self, inputs: &[&Type], attributes: &Attributes) -> Result<Vec<Type>> {
        ensure!(!inputs.is_empty(), Graph, "a custom op needs an input");
        let types = (self.op.shapes)(&Vec::from_iter(inputs.iter().copied().cloned()), attributes)?;
        ensure!(!types.is_empty(), Graph, "its shape function gives no result");
        let mut given = Vec::new();
        inputs.iter().flat_map(|ty| &ty.shape).for_each(|dim| dim.for_each_symbol(&mut |it| given.push(it.clone())));
        for ty in &types {
            let mut is_known = true;
            ty.shape.iter().for_each(|dim| dim.for_each_symbol(&mut |it| is_known &= given.contains(it)));
            ensure!(is_known, Graph, "its shape function gives {ty}, with a size that no input has");
        }
        Ok(types)
    }

    /// Builds its decomposition, if it has one, in a `graph` that holds only the `inputs`.
    pub(crate) fn decompose<'g>(
        self,
        graph: &'g Graph,
        inputs: &[Value<'g>],
        attributes: &Attributes,
    ) -> Result<Option<Vec<Value<'g>>>> {
        let Some(build) = &self.op.decomposition else { return Ok(None) };
        let outputs = build(inputs, attributes)?;
        let function = graph.draft()?.clone();
        let is_closed = function.inputs().len() == inputs.len() && function.params().is_empty();
        let measures =
            function.nodes().iter().any(|node| !function.symbols_from(node).is_empty() && !node.op.is_leaf());
        ensure!(
            is_closed && !measures && function.states.is_empty(),
            Graph,
            "the decomposition of '{}' cannot declare inputs, params, state or sizes",
            self.name()
        );
        self.refuse_later(&function)?;
        let given = Vec::from_iter(inputs.iter().map(|value| value.ty()));
        let wanted = self.types(&Vec::from_iter(&given), attributes)?;
        let found = Vec::from_iter(outputs.iter().map(|value| value.ty()));
        let (name, agree) = (self.name(), found == wanted);
        ensure!(agree, Graph, "the decomposition of '{name}' gives {found:?}, but its shape function {wanted:?}");
        Ok(Some(outputs))
    }

    /// This keeps a decomposition from leading back to itself.
    fn refuse_later(self, function: &Function) -> Result<()> {
        for node in function.nodes() {
            if let Op::Custom { op, .. } = node.op
                && op.place >= self.place
            {
                let (name, other) = (self.name(), op.name());
                bail!(Graph, "the decomposition of '{name}' uses '{other}', which was not registered before it");
            }
            node.op.bodies().into_iter().try_for_each(|body| self.refuse_later(body))?;
        }
        Ok(())
    }

    /// The gradient by each input, from the op's own rule.
    pub(crate) fn pull<'g>(self, call: &GradientCall<'_, 'g>) -> Result<Vec<Option<Value<'g>>>> {
        let build = self.op.gradient.as_ref();
        let parts = build.ok_or_else(|| error!(Graph, "it has neither a gradient nor a decomposition"))?(call)?;
        let (found, wanted) = (parts.len(), call.inputs.len());
        ensure!(found == wanted, Graph, "its gradient gives {found} values for {wanted} inputs");
        for (index, (part, input)) in parts.iter().zip(call.inputs).enumerate() {
            input.graph().draft().map(drop)?;
            let (found, wanted) = (part.unwrap_or(*input).ty(), input.ty());
            ensure!(found == wanted, Graph, "its gradient by input {index} is {found}, not {wanted}");
        }
        Ok(parts)
    }
}

impl Graph {
    /// Adds the registered [`CustomOp`] of this name, and gives its results, which must be `N`.
    #[track_caller]
    pub fn custom<'g, const N: usize>(
        &'g self,
        name: &str,
        inputs: &[Value<'g>],
        attributes: Attributes,
    ) -> [Value<'g>; N] {
        match self.custom_many(name, inputs, attributes).try_into() {
            Ok(results) => results,
            Err(results) => [self.fail(error!(Graph, "'{name}' has {} results, not {N}", Vec::len(&results))); N],
        }
    }

    /// The same for any number of results. After a mistake there are none.
    #[doc(hidden)]
    #[track_caller]
    pub fn custom_many<'g>(&'g self, name: &str, inputs: &[Value<'g>], attributes: Attributes) -> Vec<Value<'g>> {
        let first = match Custom::find(name) {
            Ok(op) => self.apply(Op::Custom { op, attributes }, inputs),
            Err(error) => self.fail(error),
        };
        let results = first.id().and_then(|id| Some(self.draft().ok()?.results(id.node)));
        results.into_iter().flatten().map(|id| self.value(id)).collect()
    }
}

impl Function {
    /// Whether it has a custom op, in a body or not.
    pub fn has_custom_op(&self) -> bool {
        let has = |op: &Op| matches!(op, Op::Custom { .. }) || op.bodies().into_iter().any(Self::has_custom_op);
        self.nodes().iter().any(|node| has(&node.op))
    }
}
