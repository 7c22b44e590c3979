//! Small graphs with a derivative at their inputs, and their gradients as cases for the backends.

use frit_ir::{Attention, Binary, DType, Graph, Op, Reduction, Tensor, Unary, Value, Window, dims};

use super::Case;
use crate::Noise;

/// The gradients of the cases with composites or bodies. Those of the primitives are primitives again.
pub(super) fn cases() -> Vec<Case> {
    let noise = &mut Noise::new(2);
    let rounded =
        Case::new("straight through", vec![noise.floats(&[5])], |_, x| vec![x[0].straight_through(x[0].round())]);
    let cases = [composites, control].iter().flat_map(|cases| cases(noise, DType::F32));
    cases.chain([rounded]).map(Case::gradient).collect()
}

/// Cases in floats of `dtype` that cover every op that has a derivative.
pub fn differentiable(dtype: DType) -> Vec<Case> {
    let noise = &mut Noise::new(3);
    [elementwise, movement, composites, control].iter().flat_map(|cases| cases(noise, dtype)).collect()
}

impl Case {
    /// A case with the same inputs that gives the outputs, and then a gradient of them by each float input.
    pub fn gradient(self) -> Self {
        let graph = Graph::new();
        let inputs: Vec<_> =
            self.function.inputs().iter().map(|(name, ty)| graph.input(name, ty.dtype, &ty.shape)).collect();
        let outputs = graph.inline(&self.function, &inputs).expect("the same inputs");
        let (floats, results) = (only_floats(&inputs), only_floats(&outputs));
        let uneven = |y: Value<'_>| (graph.iota(y.ty().count()) % 7 - 2).cast(y.dtype()).reshape(y.shape()) * 0.25;
        let cotangents: Vec<_> = results.iter().map(|&y| uneven(y)).collect();
        for (index, value) in outputs.into_iter().chain(graph.vjp(&results, &cotangents, &floats)).enumerate() {
            graph.output(&format!("y{index}"), value);
        }
        let name = format!("gradient of {}", self.name);
        Self { function: graph.finish().unwrap_or_else(|error| panic!("{name}: {error}")), name, ..self }
    }
}

fn only_floats<'g>(values: &[Value<'g>]) -> Vec<Value<'g>> {
    values.iter().copied().filter(|value| value.dtype().is_float()).collect()
}

fn floats(noise: &mut Noise, dtype: DType, shapes: &[&[usize]]) -> Vec<Tensor> {
    shapes.iter().map(|shape| noise.between(dtype, shape, -1.0, 1.0)).collect()
}

fn list<'g>(graph: &'g Graph, values: &[i64]) -> Value<'g> {
    graph.constant(Tensor::vector(values.to_vec()))
}

fn elementwise(noise: &mut Noise, dtype: DType) -> Vec<Case> {
    let mut cases = Vec::new();
    for &kind in Unary::ALL.iter().filter(|&&kind| kind != Unary::Not) {
        let low = if matches!(kind, Unary::Sqrt | Unary::Log) { 0.2 } else { -3.0 };
        cases.push(Case::new(kind.name(), vec![noise.between(dtype, &[9], low, 3.0)], |g, x| {
            vec![g.apply(Op::Unary { kind }, x)]
        }));
    }
    let on_bits = [Binary::And, Binary::Or, Binary::Xor, Binary::ShiftLeft, Binary::ShiftRight];
    for &kind in Binary::ALL.iter().filter(|kind| !kind.compares() && !on_bits.contains(kind)) {
        let inputs = [&[2, 1, 3][..], &[4, 1]].map(|shape| noise.between(dtype, shape, 0.3, 3.0)).to_vec();
        cases.push(Case::new(kind.name(), inputs, |g, x| vec![g.apply(Op::Binary { kind }, x)]));
    }
    for &kind in Reduction::ALL {
        cases.push(Case::new(kind.name(), floats(noise, dtype, &[&[2, 4, 3]]), |g, x| {
            (0..3).map(|axis| g.apply(Op::Reduce { kind, axis }, x)).collect()
        }));
    }
    let zeros = Tensor::from_f64(dtype, &[2, 3], [2.0, 0.0, 3.0, 0.0, 5.0, 0.0]);
    cases.push(Case::new("product with zeros", vec![zeros], |_, x| vec![x[0].product(1)]));
    cases.push(Case::new("select", floats(noise, dtype, &[&[4, 1], &[3]]), |_, x| {
        vec![x[0].less(x[1]).select(x[0], x[1] * x[1])]
    }));
    cases.push(Case::new("cumsum", floats(noise, dtype, &[&[3, 4]]), |_, x| vec![x[0].cumsum(0), x[0].cumsum(1)]));
    cases.push(Case::new("cast", floats(noise, dtype, &[&[3]]), |g, x| vec![g.apply(Op::Cast { to: DType::F64 }, x)]));
    cases.push(Case::new("matmul", floats(noise, dtype, &[&[2, 1, 3, 4], &[3, 4, 2], &[5, 4]]), |_, x| {
        vec![
            x[0].matmul(x[1]),
            x[0].linear(x[2]),
            x[2].matmul(x[1]),
            x[0].linear(x[0]),
            x[1].matmul(x[2].slice(0, 1, 2)),
        ]
    }));
    cases
}

fn movement(noise: &mut Noise, dtype: DType) -> Vec<Case> {
    let runs = [2, 3].map(|rows| floats(noise, dtype, &[&[rows, 1, 4]])).to_vec();
    let mut cases = vec![
        Case::with_runs("shapes", runs, |_, x| {
            let (x, rows) = (x[0], x[0].dim(0));
            let joined = x.concat(&[x * x, x.slice(0, 1, &rows - 1)], 0).transpose([2, 0, 1]).reshape([-1]);
            vec![
                joined,
                x.broadcast(dims![2, &rows, 3, 4]),
                x.conform(dims![4, &rows]),
                x.stretch(dims![&rows, &rows, 4]),
            ]
        }),
        Case::new("indexing", floats(noise, dtype, &[&[3, 4, 2]]), |g, x| {
            let indices = list(g, &[2, 0, 2, 1]).reshape([2, 2]);
            let order = x[0].argsort(true);
            vec![
                x[0].gather(0, indices),
                x[0].gather(1, indices),
                x[0].pick(order.concat(&[order], 2)),
                x[0].gather(2, order),
            ]
        }),
    ];
    for combine in Reduction::ALL.iter().copied().map(Some).chain([None]) {
        cases.push(Case::new(format!("scatter {combine:?}"), floats(noise, dtype, &[&[3, 2], &[4, 2]]), |g, x| {
            vec![x[0].scatter(list(g, &[2, 0, 2, 2]), x[1], combine)]
        }));
    }
    cases
}

fn composites(noise: &mut Noise, dtype: DType) -> Vec<Case> {
    let windows = &[Window::new(3).stride(2).padding(1, 2), Window::new(2).dilation(2)];
    let mut case = |name, shapes: &[&[usize]], build: &dyn for<'g> Fn(&'g Graph, &[Value<'g>]) -> Vec<Value<'g>>| {
        Case::new(name, floats(noise, dtype, shapes), build)
    };
    vec![
        case("rows", &[&[3, 4], &[4], &[4]], &|g, x| {
            let loss = x[0].cross_entropy(list(g, &[3, 0, 3]));
            vec![x[0].rms_norm(x[1], 1e-5), x[0].layer_norm(x[1], x[2], 1e-5), x[0].softmax(), x[0].hadamard(2), loss]
        }),
        case("rope", &[&[3, 2, 6], &[3, 2], &[3, 2]], &|_, x| {
            [true, false].map(|adjacent| x[0].rope(x[1], x[2], adjacent)).to_vec()
        }),
        case("attention", &[&[5, 4, 2], &[6, 2, 2], &[6, 2, 3], &[4, 1, 6]], &|g, x| {
            let attend =
                |bias, options| x[0].attention(x[1], x[2], list(g, &[2, 2, 1]), list(g, &[4, 2, 0]), bias, options);
            vec![attend(None, Attention::causal(0.7).window(Some(3))), attend(Some(x[3]), Attention::full(0.7))]
        }),
        case("conv", &[&[2, 4, 4, 4], &[2, 12], &[12, 2]], &|_, x| {
            vec![x[0].conv(x[1], windows, 2), x[0].conv_transpose(x[2], windows, 2)]
        }),
        case("pool", &[&[2, 4, 4, 2]], &|_, x| {
            [Reduction::Sum, Reduction::Max].map(|kind| x[0].pool(kind, windows)).to_vec()
        }),
        case("experts", &[&[3, 1, 4], &[3, 2, 4]], &|g, x| {
            vec![x[0].routed_linear(x[1], list(g, &[0, 2, 2, 0, 0, 0]).reshape([3, 2]))]
        }),
        case("causal conv", &[&[4, 2], &[3, 2], &[2, 2, 2]], &|g, x| {
            g.apply_many(Op::CausalConv, &[x, &[list(g, &[3, 1])]].concat(), 2)
        }),
        case("delta rule", &[&[3, 1, 2], &[3, 1, 2], &[3, 2, 3], &[3, 2], &[3, 2], &[2, 2, 2, 3]], &|g, x| {
            g.apply_many(Op::DeltaRule { tiled: false }, &[x, &[list(g, &[1, 2])]].concat(), 2)
        }),
        case("dequantize", &[&[3]], &|g, x| {
            vec![list(g, &[5, -3, 7]).cast(DType::I8).dequantize(x[0], list(g, &[1, 0, 2]).cast(DType::I8), 0)]
        }),
    ]
}

fn control(noise: &mut Noise, dtype: DType) -> Vec<Case> {
    let runs = || [-0.5, 1.4, 2.6].map(|steer| vec![Tensor::from_f64(dtype, &[], [steer])]);
    let mut runs = || runs().map(|run| [run, floats(noise, dtype, &[&[3], &[3]])].concat()).to_vec();
    vec![
        Case::with_runs("branch", runs(), |g, x| {
            g.branch(x[0].less(0.0), &x[1..], |x| vec![x[0] * x[1], x[0]], |x| vec![x[0].sin(), x[1] * x[1]])
        }),
        Case::with_runs("loop", runs(), |g, x| {
            let results = g.scan(x[0].greater(0.0), x, "trips", 1, |x| {
                let inner =
                    x[0].graph().repeat(x[0].greater(1.0), x, |x| vec![x[0].greater(2.0), x[0] - 1.0, x[1] * x[2]]);
                vec![x[0].greater(1.0), x[0] - 1.0, (inner[1] + x[2]).tanh(), x[1] * x[0]]
            });
            vec![results[1], (results[2] * results[2]).sum(0)]
        }),
        Case::new("recurrence", floats(&mut Noise::new(4), dtype, &[&[3], &[4, 3]]), |g, x| {
            let first = g.scalar(DType::I64, 0.0);
            // The last carried value has an infinite slope, and no part in the result.
            let results = g.repeat(first.less(4), &[first, x[0], x[0], x[1]], |x| {
                let next = (x[1] * x[3].gather(0, x[0]) + x[3].gather(0, x[0] % 2)).tanh();
                vec![x[0].less(3), x[0] + 1, next, (next * 0.0).sqrt()]
            });
            vec![results[1]]
        }),
        Case::with_runs("measured branch", runs(), |g, x| {
            fn first<'b>(x: Value<'b>, len: f64) -> Vec<Value<'b>> {
                vec![x.slice(0, 0, x.graph().scalar(DType::I64, len).measure("len")).exp()]
            }
            vec![g.branch(x[0].less(0.0), &x[1..], |x| first(x[0], 1.0), |x| first(x[1], 2.0))[0].sum(0)]
        }),
    ]
}
