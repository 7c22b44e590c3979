//! Each op as StableHLO's own.

use frit_base::{Context, Result, bail, error};
use frit_ir::{Binary, DType, Dim, Function, Graph, Id, Node, Op, Reduction, Tensor, Unary, Weight, Window};

use super::packed;
use super::syntax::{Code, Type, Value, array, list, literal};
use super::weights::{Data, Weights};

/// Without it, a GPU or a TPU may round the factors of a product.
const PRECISE: &str = "precision_config = [#stablehlo<precision HIGHEST>, #stablehlo<precision HIGHEST>]";

pub(super) struct Printer<'a> {
    code: Code,
    weights: &'a mut Weights,
}

impl<'a> Printer<'a> {
    /// The text of a function that is [spelled out](super::exact::spelled_out). Its constants are added to `weights`.
    pub fn function(name: &str, function: &Function, weights: &'a mut Weights) -> Result<String> {
        let mut printer = Self { code: Code::default(), weights };
        let arguments = printer.arguments(function)?;
        let results = printer.inline(function, &arguments)?;
        Ok(printer.code.function(name, &arguments, &results))
    }

    fn arguments(&mut self, function: &Function) -> Result<Vec<Value>> {
        function.inputs().iter().map(|(_, ty)| Ok(self.code.argument(Type::of(ty)?))).collect()
    }

    fn inline(&mut self, function: &Function, arguments: &[Value]) -> Result<Vec<Value>> {
        let (mut arguments, mut values) = (arguments.iter().cloned(), Vec::new());
        for node in function.nodes() {
            let first = node.inputs.first().map(|&id| function.node(id));
            let results = match (&node.op, first.map(|it| (&it.op, it.name.as_deref()))) {
                (Op::Input { .. }, _) => arguments.next().into_iter().collect(),
                (Op::Constant { .. }, _) => Vec::new(),
                (Op::Gather { axis: 0 }, Some((Op::Constant { value: Weight::Packed(table) }, name))) => {
                    let rows = self.operand(function, &values, node.inputs[1])?;
                    vec![packed::decode(&mut self.code, self.weights, name, table, Some(&rows))]
                }
                _ => {
                    let inputs = node.inputs.iter().map(|&id| self.operand(function, &values, id));
                    let inputs = inputs.collect::<Result<Vec<_>>>()?;
                    self.node(node, &inputs).at(|| node.describe())?
                }
            };
            values.push(results);
        }
        function.outputs.iter().map(|&(_, id)| self.operand(function, &values, id)).collect()
    }

    /// A constant is printed where it is used, so that a look-up need not decode its table.
    fn operand(&mut self, function: &Function, values: &[Vec<Value>], id: Id) -> Result<Value> {
        let name = function.node(id).name.as_deref();
        match function.constant(id) {
            Some(Weight::Dense(tensor)) => self.constant(name, tensor),
            Some(Weight::Packed(matrix)) => Ok(packed::decode(&mut self.code, self.weights, name, matrix, None)),
            None => Ok(values[id.node][id.output].clone()),
        }
    }

    fn constant(&mut self, name: Option<&str>, tensor: &Tensor) -> Result<Value> {
        if let Some(literal) = literal(tensor)? {
            return Ok(self.code.splat(&literal, Type::new(tensor.dtype(), tensor.shape())));
        }
        let stored = self.weights.load(&mut self.code, name, Data::Dense(tensor.clone()));
        Ok(self.code.convert(stored, tensor.dtype()))
    }

    fn node(&mut self, node: &Node, inputs: &[Value]) -> Result<Vec<Value>> {
        let types = node.types.iter().map(Type::of).collect::<Result<Vec<_>>>()?;
        match &node.op {
            Op::If { then, otherwise } => {
                let regions = [self.branch(then, &inputs[1..])?, self.branch(otherwise, &inputs[1..])?];
                Ok(self.code.add("stablehlo.if", &[&inputs[0]], &regions, "", &types))
            }
            Op::While { body, .. } => self.repeat(body, inputs, 1 + types.len()),
            _ => Ok(vec![self.single(node, inputs, types[0].clone())?]),
        }
    }

    fn single(&mut self, node: &Node, inputs: &[Value], ty: Type) -> Result<Value> {
        let (code, dtype) = (&mut self.code, node.types[0].dtype);
        let mut broadcast = |from: &[Value]| Vec::from_iter(from.iter().map(|x| code.broadcast(x, &ty.shape)));
        Ok(match (&node.op, inputs) {
            (Op::Size { dim }, _) => code.splat(&number(dim)?.to_string(), ty),
            (Op::Iota { .. }, _) => code.op("iota", &[], "iota_dimension = 0 : i64", ty),
            (&Op::Unary { kind }, [x]) => unary(code, kind, x)?,
            (&Op::Binary { kind }, _) => {
                let operands = broadcast(inputs);
                let (op, attributes) = binary(kind, &operands[0].ty);
                code.op(op, &Vec::from_iter(&operands), &attributes, ty)
            }
            (Op::Select, _) => {
                let operands = broadcast(inputs);
                code.op("select", &Vec::from_iter(&operands), "", ty)
            }
            (&Op::Cast { to }, [x]) => code.convert(x.clone(), to),
            (Op::Reshape { .. } | Op::Conform { .. }, [x]) => code.reshape(x, &ty.shape),
            (Op::Broadcast { .. } | Op::Stretch { .. }, [x]) => code.broadcast(x, &ty.shape),
            (Op::Transpose { axes }, [x]) => code.op("transpose", &[x], &array("permutation", axes), ty),
            (Op::Slice { axis, start, .. }, [x]) => code.slice(x, *axis, number(start)? as usize, ty.shape[*axis]),
            (Op::Concat { axis }, _) => {
                code.op("concatenate", &Vec::from_iter(inputs), &format!("dimension = {axis} : i64"), ty)
            }
            (&Op::Gather { axis }, [x, indices]) => code.gather(x, axis, indices),
            (&Op::MatMul { transposed, .. }, [a, b]) => matmul(code, a, b, transposed, ty),
            (Op::Conv { windows, groups }, [x, weights]) => convolve(code, x, weights, windows, *groups, false, ty)?,
            (Op::ConvTranspose { windows, groups }, [x, weights]) => {
                convolve(code, x, weights, windows, *groups, true, ty)?
            }
            (&Op::Reduce { kind, axis }, [x]) => {
                let others = [&ty.shape[..axis], &ty.shape[axis + 1..]].concat();
                let reduced =
                    self.reduce("reduce", kind, dtype, x, &array("dimensions", [axis]), ty.with_shape(&others))?;
                self.code.reshape(&reduced, &ty.shape)
            }
            (Op::Pool { kind, windows }, [x]) => {
                let ends = [Window::new(1)];
                let windows = [&ends, &windows[..], &ends].concat();
                let attributes = list([
                    array("window_dimensions", windows.iter().map(|window| window.size)),
                    array("window_strides", windows.iter().map(|window| window.stride)),
                    array("window_dilations", windows.iter().map(|window| window.dilation)),
                    padding(&windows, |_, side| side)?,
                ]);
                self.reduce("reduce_window", *kind, dtype, x, &attributes, ty)?
            }
            (&Op::Scatter { combine }, [x, indices, updates]) => {
                let attributes = format!(
                    "scatter_dimension_numbers = #stablehlo.scatter<update_window_dims = [{}], \
                     inserted_window_dims = [0], scatter_dims_to_operand_dims = [0], index_vector_dim = 1>",
                    list(1..ty.shape.len())
                );
                // IREE fails on a single index of 64 bits.
                let narrowest = if i32::try_from(ty.shape[0]).is_ok() { DType::I32 } else { DType::I64 };
                let indices = code.reshape(indices, &[indices.ty.shape[0], 1]);
                let indices = code.convert(indices, narrowest);
                let regions = [self.combiner(combine, dtype)?];
                self.code.add("stablehlo.scatter", &[x, &indices, updates], &regions, &attributes, &[ty]).remove(0)
            }
            (&Op::ArgSort { descending }, [x]) => self.argsort(x, descending, ty)?,
            _ => bail!(Unsupported, "StableHLO has no such op"),
        })
    }

    fn branch(&mut self, body: &Function, arguments: &[Value]) -> Result<String> {
        let outer = self.code.open();
        let results = self.inline(body, arguments)?;
        Ok(self.code.close(outer, &[], &results))
    }

    /// The loop carries its first inputs, of which the condition is one. Its body sees the others from outside.
    fn repeat(&mut self, body: &Function, inputs: &[Value], carried: usize) -> Result<Vec<Value>> {
        let (first, fixed) = inputs.split_at(carried);
        let types = Vec::from_iter(first.iter().map(|value| value.ty.clone()));
        let [tested, given] = [(); 2].map(|()| Vec::from_iter(types.iter().map(|ty| self.code.argument(ty.clone()))));
        let outer = self.code.open();
        let test = self.code.close(String::new(), &tested, &tested[..1]);
        let next = self.inline(body, &[&given[1..], fixed].concat())?;
        let regions = [test, self.code.close(outer, &given, &next)];
        Ok(self.code.add("stablehlo.while", &Vec::from_iter(first), &regions, "", &types).split_off(1))
    }

    /// A region that gives one scalar from others.
    fn formula(
        &mut self,
        dtypes: &[DType],
        build: impl for<'g> FnOnce(&'g Graph, &[frit_ir::Value<'g>]) -> frit_ir::Value<'g>,
    ) -> Result<String> {
        let graph = Graph::new();
        let inputs = dtypes.iter().enumerate().map(|(at, &dtype)| graph.input(&at.to_string(), dtype, [0; 0]));
        graph.output("result", build(&graph, &Vec::from_iter(inputs)));
        let (formula, outer) = (graph.finish()?, self.code.open());
        let arguments = self.arguments(&formula)?;
        let results = self.inline(&formula, &arguments)?;
        Ok(self.code.close(outer, &arguments, &results))
    }

    /// A region that combines two elements, or else takes the second.
    fn combiner(&mut self, kind: Option<Reduction>, dtype: DType) -> Result<String> {
        self.formula(&[dtype; 2], |graph, x| kind.map_or(x[1], |kind| graph.apply(Op::Binary { kind: kind.step() }, x)))
    }

    fn reduce(
        &mut self,
        op: &str,
        kind: Reduction,
        dtype: DType,
        x: &Value,
        attributes: &str,
        ty: Type,
    ) -> Result<Value> {
        let start = self.constant(None, &Tensor::from_f64(dtype, &[], [kind.identity()]))?;
        let regions = [self.combiner(Some(kind), dtype)?];
        Ok(self.code.add(&format!("stablehlo.{op}"), &[x, &start], &regions, attributes, &[ty]).remove(0))
    }

    /// The indices break ties, since IREE ignores `is_stable`.
    fn argsort(&mut self, x: &Value, descending: bool, ty: Type) -> Result<Value> {
        let found = DType::ALL.iter().find(|&&dtype| Type::new(dtype, &ty.shape) == x.ty);
        let (&dtype, axis) = (found.ok_or_else(|| error!(Graph, "{} cannot be sorted", x.ty))?, ty.shape.len() - 1);
        let comes_first = self.formula(&[dtype, dtype, DType::I64, DType::I64], |_, x| {
            let is_below = |a: usize, b: usize| x[a].less(x[b]) | (x[a].equal(x[a]) & !x[b].equal(x[b]));
            let (a, b) = if descending { (1, 0) } else { (0, 1) };
            is_below(a, b) | (!is_below(b, a) & x[2].less(x[3]))
        })?;
        let indices = self.code.op("iota", &[], &format!("iota_dimension = {axis} : i64"), ty.clone());
        let attributes = format!("dimension = {axis} : i64, is_stable = true");
        Ok(self.code.add("stablehlo.sort", &[x, &indices], &[comes_first], &attributes, &[x.ty.clone(), ty]).remove(1))
    }
}

fn number(dim: &Dim) -> Result<i64> {
    dim.as_number().ok_or_else(|| error!(Unsupported, "the size {dim} is not known"))
}

fn unary(code: &mut Code, kind: Unary, x: &Value) -> Result<Value> {
    let op = match kind {
        Unary::Abs | Unary::Not | Unary::Floor | Unary::Ceil | Unary::Sqrt | Unary::Log | Unary::Tanh => kind.name(),
        Unary::Neg => "negate",
        Unary::Round => "round_nearest_even",
        Unary::Exp => "exponential",
        Unary::Sin => "sine",
        Unary::Cos => "cosine",
        Unary::Sigmoid => "logistic",
        Unary::Atan => {
            let one = code.splat("1.0", x.ty.clone());
            return Ok(code.each("atan2", &[x, &one]));
        }
        Unary::Softplus => {
            let power = code.each("exponential", &[x]);
            return Ok(code.each("log_plus_one", &[&power]));
        }
        _ => bail!(Graph, "it was not spelled out"),
    };
    Ok(code.each(op, &[x]))
}

/// The op and its attributes.
fn binary(kind: Binary, operand: &Type) -> (&'static str, String) {
    let compare = |how| ("compare", format!("comparison_direction = #stablehlo<comparison_direction {how}>"));
    let op = match kind {
        Binary::Equal => return compare("EQ"),
        Binary::Less => return compare("LT"),
        Binary::LessEqual => return compare("LE"),
        Binary::Add | Binary::And | Binary::Or | Binary::Xor | Binary::ShiftLeft => kind.name(),
        Binary::Sub => "subtract",
        Binary::Mul => "multiply",
        Binary::Div => "divide",
        Binary::Rem => "remainder",
        Binary::Pow => "power",
        Binary::Min => "minimum",
        Binary::Max => "maximum",
        Binary::ShiftRight if operand.element.starts_with('u') => "shift_right_logical",
        Binary::ShiftRight => "shift_right_arithmetic",
    };
    (op, String::new())
}

/// A `b` that is one matrix is not repeated.
fn matmul(code: &mut Code, a: &Value, b: &Value, transposed: bool, ty: Type) -> Value {
    let (stack, matrix) = b.ty.shape.split_at(b.ty.shape.len() - 2);
    let rank = ty.shape.len();
    let a = code.broadcast(a, &[&ty.shape[..rank - 1], &[matrix[usize::from(transposed)]]].concat());
    let is_single = stack.iter().all(|&size| size == 1);
    let b =
        if is_single { code.reshape(b, matrix) } else { code.broadcast(b, &[&ty.shape[..rank - 2], matrix].concat()) };
    let stacked = b.ty.shape.len() - 2;
    let attributes = format!(
        "dot_dimension_numbers = #stablehlo.dot<lhs_batching_dimensions = [{0}], rhs_batching_dimensions = [{0}], \
         lhs_contracting_dimensions = [{1}], rhs_contracting_dimensions = [{2}]>, {PRECISE}",
        list(0..stacked),
        rank - 1,
        stacked + usize::from(transposed),
    );
    code.op("dot_general", &[&a, &b], &attributes, ty)
}

/// A transposed convolution is one of the image with gaps for the stride, by the taps in reverse.
fn convolve(
    code: &mut Code,
    x: &Value,
    weights: &Value,
    windows: &[Window],
    groups: usize,
    transposed: bool,
    ty: Type,
) -> Result<Value> {
    let taps = Vec::from_iter(windows.iter().map(|window| window.size));
    let (outputs, inputs, space) = ([ty.shape[taps.len() + 1]], [weights.ty.shape[1]], list(0..taps.len()));
    let strides = windows.iter().map(|window| window.stride);
    let (kernel, layout, strides, padding) = if transposed {
        let kernel = code.reshape(weights, &[&taps[..], &outputs, &inputs].concat());
        let kernel = code.op("reverse", &[&kernel], &array("dimensions", 0..taps.len()), kernel.ty.clone());
        let padding = padding(windows, |window, cut| ((window.size - 1) * window.dilation) as i64 - cut)?;
        (kernel, format!("{space}, o, i"), array("lhs_dilation", strides), padding)
    } else {
        let inputs = [inputs[0] / taps.iter().product::<usize>()];
        let kernel = code.reshape(weights, &[&outputs, &taps[..], &inputs].concat());
        (kernel, format!("o, {space}, i"), array("window_strides", strides), padding(windows, |_, side| side)?)
    };
    let attributes = format!(
        "dimension_numbers = #stablehlo.conv<[b, {space}, f]x[{layout}]->[b, {space}, f]>, {strides}, {padding}, {}, \
         feature_group_count = {groups} : i64, batch_group_count = 1 : i64, {PRECISE}",
        array("rhs_dilation", windows.iter().map(|window| window.dilation)),
    );
    Ok(code.op("convolution", &[x, &kernel], &attributes, ty))
}

/// The attribute, with what `added` makes of each side's own padding.
fn padding(windows: &[Window], added: impl Fn(&Window, i64) -> i64) -> Result<String> {
    let sides = |it: &Window| Ok(format!("{:?}", [added(it, number(&it.before)?), added(it, number(&it.after)?)]));
    let sides = windows.iter().map(sides).collect::<Result<Vec<_>>>()?;
    Ok(format!("padding = dense<[{}]> : tensor<{}x2xi64>", list(sides), windows.len()))
}
