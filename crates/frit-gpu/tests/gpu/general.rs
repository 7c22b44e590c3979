//! What the op suite does not reach: the elementary functions over their whole range, long axes and wide rows.

use frit_ir::{Backend, Binary, DType, Graph, Op, Reduction, Tensor, Unary, Value, Window, dims};
use frit_testing::{Noise, assert_agree};

use crate::suites::{Open, check_each, run, strict};

const SPECIAL: [f64; 7] = [0.0, -0.0, 1.0, -1.0, f64::INFINITY, f64::NEG_INFINITY, f64::NAN];

type Build = for<'g> fn(&[Value<'g>]) -> Vec<Value<'g>>;

fn function(inputs: &[Tensor], build: impl for<'g> FnOnce(&[Value<'g>]) -> Vec<Value<'g>>) -> frit_ir::Function {
    let graph = Graph::new();
    let declare = |(index, x): (usize, &Tensor)| graph.input(&format!("x{index}"), x.dtype(), x.shape().to_vec());
    let outputs = build(&Vec::from_iter(inputs.iter().enumerate().map(declare)));
    outputs.into_iter().enumerate().for_each(|(index, y)| graph.output(&format!("y{index}"), y));
    graph.finish().unwrap()
}

fn tensor(dtype: DType, values: impl IntoIterator<Item = f64>) -> Tensor {
    let values = Vec::from_iter(values);
    Tensor::from_f64(dtype, &[values.len()], values)
}

/// Asserts that each result of an op on vectors is within so many of its own epsilons of `exact`, which gives both.
fn assert_accurate(gpu: &dyn Backend, op: Op, inputs: &[Tensor], exact: impl Fn(&[f64]) -> (f64, f64)) {
    let mut executor = gpu.compile(&function(inputs, |x| vec![x[0].graph().apply(op.clone(), x)])).unwrap();
    run(&mut *executor, inputs).unwrap();
    let (found, arguments) =
        (executor.output(0).to_tensor().unwrap(), Vec::from_iter(inputs.iter().map(Tensor::to_f64)));
    // Drivers may flush subnormals, and a function may pass through them on its way to a result just above.
    let (epsilon, tiny) =
        if found.dtype() == DType::F64 { (f64::EPSILON, 1e-304) } else { (f32::EPSILON.into(), 1e-35) };
    for (index, value) in found.to_f64().into_iter().enumerate() {
        let at = Vec::from_iter(arguments.iter().map(|values| values[index]));
        let (wanted, epsilons) = exact(&at);
        let wanted = tensor(found.dtype(), [wanted]).to_f64()[0];
        let is_close = wanted.is_finite() && (value - wanted).abs() <= epsilons * epsilon * wanted.abs() + tiny;
        let agrees = is_close || value == wanted || (value.is_nan() && wanted.is_nan());
        assert!(agrees, "{} of {at:?} in {} is {value:e}, not {wanted:e}", op.label(), found.dtype());
    }
}

pub fn functions_are_accurate_over_their_range(open: Open) {
    let (gpu, _) = strict(open, |_| {});
    let kinds = Unary::ALL.iter().copied().filter(|&kind| kind != Unary::Not);
    let cases = kinds.flat_map(|kind| [(DType::F32, 37.0), (DType::F64, 300.0)].map(|range| (kind, range)));
    check_each(cases.map(|case| (format!("{} {}", case.0.name(), case.1.0), case)), |(kind, (dtype, digits))| {
        let between = |count: usize, limit: f64| Noise::new(3).between(DType::F64, &[count], -limit, limit).to_f64();
        let scales =
            between(1000, digits).into_iter().flat_map(|digits| [1.0, -1.0].map(|sign| sign * 10f64.powf(digits)));
        let spans = [1.5, 8.0, 2.5 * digits, 2e5].into_iter().flat_map(|limit| between(500, limit));
        let x = tensor(dtype, SPECIAL.into_iter().chain([0.5, 2.5, 355.0, 1.000_001]).chain(scales).chain(spans));
        assert_accurate(&gpu, Op::Unary { kind }, &[x], |at| {
            // In GELU's tail, rounding the argument of the exponential costs in proportion to that argument.
            let is_tail = matches!(kind, Unary::Gelu | Unary::GeluTanh) && at[0] < 0.0;
            let wanted = kind.apply(at[0]);
            (wanted, 4.0 + if is_tail { 4.0 * (wanted / at[0]).ln().abs().min(800.0) } else { 0.0 })
        });
    });
}

pub fn powers_and_remainders_have_their_special_cases(open: Open) {
    let (gpu, _) = strict(open, |_| {});
    let values = [&SPECIAL[..], &[0.5, -0.5, 2.0, -2.0, 3.0, -3.0, 0.1, 7.25, -129.0, 1e4, 3e9, -1e30, 1e-30]].concat();
    for dtype in [DType::F32, DType::F64] {
        let pairs = || values.iter().flat_map(|&a| values.iter().map(move |&b| (a, b)));
        let inputs = [tensor(dtype, pairs().map(|pair| pair.0)), tensor(dtype, pairs().map(|pair| pair.1))];
        for kind in [Binary::Pow, Binary::Rem] {
            assert_accurate(&gpu, Op::Binary { kind }, &inputs, |at| {
                let wanted = kind.apply(at[0], at[1]);
                (wanted, if kind == Binary::Rem { 0.0 } else { 2.0 + 2.0 * wanted.abs().ln().abs().min(800.0) })
            });
        }
    }
}

pub fn casts_round_to_even_and_saturate(open: Open) {
    let (gpu, _) = strict(open, |_| {});
    let ties = [2049.0, 2051.0, 257.0, 259.0, 65519.0, 65520.0, 1.5 / 16_777_216.0, 2.5 / 16_777_216.0, 6.1e-5];
    let limits =
        [7, 8, 15, 16, 31, 32, 63, 64].into_iter().flat_map(|bits| [1.0, 0.999].map(|part| part * 2f64.powi(bits)));
    let values = Vec::from_iter(ties.into_iter().chain(limits).flat_map(|x| [x, -x]).chain(SPECIAL));
    for from in [DType::F32, DType::F64] {
        let inputs = vec![tensor(from, values.iter().map(|&x| f64::from(x as f32)))];
        let casts = function(&inputs, |x| DType::ALL.iter().map(|&to| x[0].cast(to)).collect());
        assert_agree(&gpu, &casts, &[inputs], 0.0, &format!("casts of {from}"));
    }
    let near_ties = |bit: u32| {
        [-1, 0, 1].map(|nudge| [1, 3, -1].map(|odd| (1i64 << bit).wrapping_add(odd << (bit - 24)).wrapping_add(nudge)))
    };
    let whole =
        (24..64).flat_map(near_ties).flatten().chain([0, 1, i64::MIN, i64::MAX]).flat_map(|x| [x, x.wrapping_neg()]);
    let inputs = vec![Tensor::vector(whole.collect())];
    let casts = function(&inputs, |x| vec![x[0].cast(DType::F32), x[0].cast(DType::U64).cast(DType::F32)]);
    assert_agree(&gpu, &casts, &[inputs], 0.0, "casts of wide integers");
}

pub fn long_axes_agree_with_the_interpreter(open: Open) {
    let noise = &mut Noise::new(4);
    let mut whole = |dtype, shape: &[usize]| noise.between(dtype, shape, -99.0, 99.0);
    let sums: Build = |x| x.iter().flat_map(|x| [x.sum(1), x.max(1), x.cumsum(1)]).collect();
    let cases: [(&str, Vec<Tensor>, Build); 6] = [
        ("halves", vec![whole(DType::I8, &[2, 700])], |x| {
            let halves = [DType::F16, DType::Bf16].map(|dtype| x[0].cast(dtype));
            halves.into_iter().flat_map(|x| [x.sum(1), x.cumsum(1), (x * x + x) * 0.3]).collect()
        }),
        (
            "sums",
            vec![whole(DType::I32, &[2, 70_001]), whole(DType::I64, &[1, 3000, 5]), whole(DType::F32, &[1, 9000])],
            sums,
        ),
        ("moves", vec![whole(DType::I64, &[3, 2, 5, 4, 7, 31])], |x| {
            let turned = x[0].transpose([5, 3, 1, 4, 2, 0]);
            vec![turned, turned.slice(3, 2, 4).concat(&[turned], 3), x[0] + x[0].slice(1, 1, 1).slice(3, 0, 1)]
        }),
        ("sorts", vec![whole(DType::F64, &[3, 2100]), whole(DType::I8, &[2, 257])], |x| {
            vec![x[0].argsort(false), x[1].argsort(true)]
        }),
        (
            "tables",
            vec![
                whole(DType::I32, &[3000, 3]),
                whole(DType::I32, &[20_000, 3]),
                Noise::new(5).indices(&[20_000], 3000),
            ],
            |x| {
                vec![
                    x[0].gather(0, x[2]),
                    x[0].scatter(x[2], x[1], None),
                    x[0].scatter(x[2], x[1], Some(Reduction::Sum)),
                ]
            },
        ),
        ("blocks", vec![whole(DType::F32, &[9, 5, 256])], |x| {
            let pooled = x[0].pool(Reduction::Max, &[Window::new(3).padding(1, 1)]);
            vec![pooled, x[0].hadamard(2), x[0].hadamard(32), x[0].hadamard(256)]
        }),
    ];
    let gpus =
        [u64::MAX, 8 << 10].map(|most| strict(open, |target| target.binding_words = target.binding_words.min(most)).0);
    check_each(cases.map(|case| (case.0.to_owned(), case)), |(name, inputs, build)| {
        let (function, runs) = (function(&inputs, build), [inputs]);
        gpus.iter().for_each(|gpu| assert_agree(gpu, &function, &runs, 2e-6, name));
    });
    let row = vec![noise.floats(&[1, 100_000]), noise.floats(&[100_000])];
    let norms =
        function(&row, |x| vec![x[0].softmax() * 1e5, x[0].rms_norm(x[1], 1e-6), x[0].layer_norm(x[1], x[1], 1e-6)]);
    assert_agree(&gpus[0], &norms, &[row], 2e-5, "a long row");
}

pub fn the_largest_of_a_vocabulary_put_nan_first_and_ties_in_order(open: Open) {
    let ((gpu, _), graph) = (strict(open, |_| {}), Graph::new());
    graph.output("y", graph.input("x", DType::F32, dims![2, "width"]).floor());
    let mut executor = gpu.compile(&graph.finish().unwrap()).unwrap();
    for (width, keep) in [(250_000, 1), (250_000, 64), (4097, 40), (270_000, 64)] {
        let mut x = Noise::new(6).between(DType::F32, &[2, width], -9000.0, 3.0).values::<f32>().unwrap().to_vec();
        (x[width - 1], x[5], x[width]) = (f32::NAN, f32::INFINITY, f32::NEG_INFINITY);
        executor.narrow(0, Some(keep));
        run(&mut *executor, &[Tensor::new(&[2, width], x.clone()).unwrap()]).unwrap();
        for (found, row) in executor.output(0).values::<f32>().unwrap().chunks(width).zip(x.chunks(width)) {
            let mut wanted =
                Vec::from_iter(row.iter().map(|x| x.floor()).enumerate().filter(|&(_, x)| x.is_nan() || x > -900.0));
            wanted.sort_by(|a, b| b.1.total_cmp(&a.1));
            wanted.truncate(keep);
            wanted.sort_by_key(|&(index, _)| index);
            let found = Vec::from_iter(found.iter().copied().enumerate().filter(|&(_, x)| x != f32::NEG_INFINITY));
            assert_eq!(format!("{found:?}"), format!("{wanted:?}"), "{keep} of {width}");
        }
    }
}
