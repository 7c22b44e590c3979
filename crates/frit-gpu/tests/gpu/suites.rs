//! What must hold on every device.

use std::panic::{AssertUnwindSafe, catch_unwind};

use frit_base::{ErrorKind, Progress, Result};
use frit_gpu::{Device, Gpu, GpuOptions, Target};
use frit_ir::{Backend, DType, Executor, Function, Graph, Reference, Storage, Tensor, View, dims};
use frit_quant::Format;
use frit_testing::cases::{self, Case};
use frit_testing::models::{Llama, Variant};
use frit_testing::{Noise, assert_agree, assert_close, random_graph};

use crate::watch::{Watch, blank};

pub type Open = fn() -> Box<dyn Device>;

/// The words of a binding that the larger cases do not fit.
const TINY: u64 = 8 << 10;

/// A backend that poisons its memory, and leaves nothing to the host if the device has every type.
pub fn strict(open: Open, limit: impl FnOnce(&mut Target)) -> (Gpu, Watch) {
    let device = open();
    let host_fallback = !(device.target().has_int64 && device.target().has_float64);
    Watch::over(device, GpuOptions { host_fallback, poison: true, ..GpuOptions::default() }, limit)
}

/// Checks all the cases that `FRIT_CASE` asks for, and then names those that failed.
pub fn check_each<T>(cases: impl IntoIterator<Item = (String, T)>, mut check: impl FnMut(T)) {
    let wanted = std::env::var("FRIT_CASE").unwrap_or_default();
    let cases: Vec<_> = cases.into_iter().filter(|(name, _)| name.contains(&wanted)).collect();
    let total = cases.len();
    let fails = |(name, case)| catch_unwind(AssertUnwindSafe(|| check(case))).is_err().then_some(name);
    let failed: Vec<String> = cases.into_iter().filter_map(fails).collect();
    assert!(total > 0, "no case has '{wanted}' in its name");
    assert!(failed.is_empty(), "{} of {total} cases fail:\n{}", failed.len(), failed.join("\n"));
}

pub fn op_cases() -> impl Iterator<Item = (String, Case)> {
    cases::common().into_iter().map(|case| (case.name.clone(), case))
}

pub fn run(executor: &mut dyn Executor, inputs: &[Tensor]) -> Result<()> {
    executor.run(&inputs.iter().map(Tensor::view).collect::<Vec<_>>())
}

fn run_case(gpu: &Gpu, case: &Case) -> Result<()> {
    let mut executor = gpu.compile(&case.function)?;
    case.runs.iter().try_for_each(|inputs| run(&mut *executor, inputs))
}

/// The step of a tiny model, by default a Llama.
pub fn decoder(variant: Option<Variant>) -> Function {
    let folder = tempfile::tempdir().unwrap();
    variant.map_or_else(|| Llama::default().write_checkpoint(folder.path()), |it| it.write_checkpoint(folder.path()));
    let package = frit_import::import(folder.path(), &Progress::default()).unwrap();
    package.function("step").unwrap().bind(&package.weights).unwrap()
}

/// Each kind of tiny decoder, with a cache that rounds nothing.
pub fn decoders() -> impl Iterator<Item = (String, Function)> {
    [None].into_iter().chain(Variant::ALL.map(Some)).map(|variant| {
        let mut function = decoder(variant);
        function.set_cache_storage(Storage::F32);
        (variant.map_or("Llama".into(), |variant| format!("{variant:?}")), function)
    })
}

/// A decoder's inputs for `len` tokens after `past`.
fn step(past: i64, len: i64) -> Vec<Tensor> {
    let (tokens, positions) = (past..past + len).map(|position| (position * 7 % 50, position)).collect();
    [tokens, positions, vec![0], vec![past], vec![len], vec![len - 1]].map(Tensor::vector).to_vec()
}

/// Decodes one token, and allocates nothing of its own.
pub fn decode(executor: &mut dyn Executor, position: i64) {
    let values = [[position * 7 % 50], [position], [0], [position], [1], [0]];
    executor.run(&values.each_ref().map(|values| View::new(&[1], values))).unwrap();
}

pub fn op_cases_agree_with_the_interpreter(open: Open) {
    let (gpu, _) = strict(open, |_| {});
    check_each(op_cases(), |case| case.check(&gpu));
}

pub fn op_cases_agree_without_subgroups(open: Open) {
    let (gpu, _) = strict(open, |target| (target.subgroup, target.has_mma) = (1, false));
    check_each(op_cases(), |case| case.check(&gpu));
}

pub fn op_cases_are_split_or_refused_in_tiny_bindings(open: Open) {
    let (roomy, watch) = Watch::over(blank(), GpuOptions::default(), |_| {});
    let is_large = |(_, case): &(String, Case)| run_case(&roomy, case).is_ok() & (watch.take().widest > TINY);
    let ((gpu, _), mut split) = (strict(open, |target| target.binding_words = TINY), 0);
    check_each(op_cases().filter(is_large), |case| match run_case(&gpu, &case) {
        Err(error) => {
            println!("{} is refused: {error}", case.name);
            assert!(matches!(error.kind(), ErrorKind::Limit | ErrorKind::Unsupported), "{}", case.name);
        }
        Ok(()) => {
            case.check(&gpu);
            split += 1;
        }
    });
    assert!(split > 0, "every case was refused");
    let (_, llama) = decoders().next().unwrap();
    assert_agree(&gpu, &llama, &[step(0, 20), step(20, 1)], 1e-4, "a decoder in tiny bindings");
}

pub fn random_graphs_agree_with_the_interpreter(open: Open) {
    let (gpu, _) = strict(open, |_| {});
    check_each((0..40).map(|seed| (format!("seed {seed}"), seed)), |seed| {
        let (function, runs) = random_graph(seed);
        assert_agree(&gpu, &function, &runs, 1e-4, &format!("seed {seed}"));
    });
}

pub fn tiny_decoders_agree_with_the_interpreter(open: Open) {
    let runs = [step(0, 20), step(20, 1), step(21, 1), step(22, 1), step(23, 3)];
    let plain = GpuOptions { optimize: false, fuse: false, replay: false, ..GpuOptions::default() };
    let (gpu, plain) = (strict(open, |_| {}).0, Gpu::new(open(), plain));
    check_each(decoders().map(|case| (case.0.clone(), case)), |(name, function)| {
        assert_agree(&gpu, &function, &runs, 1e-4, &name);
        assert_agree(&plain, &function, &runs[..2], 1e-4, &format!("{name} without passes"));
    });
}

pub fn a_token_is_one_upload_and_one_batch(open: Open) {
    let (gpu, watch) = Watch::over(open(), GpuOptions::default(), |_| {});
    let quantized = ("Llama in q4_k".to_owned(), frit_opt::quantize(&decoder(None), |_| Format::Q4_K).unwrap());
    check_each(decoders().chain([quantized]).map(|case| (case.0.clone(), case)), |(name, function)| {
        let mut executor = gpu.compile(&function).unwrap();
        let token = |position| {
            decode(&mut *executor, position);
            watch.take()
        };
        let counts = Vec::from_iter((0..12).map(token).skip(4));
        let (first, logits) = (counts[0], executor.output(0).bytes.len() as u64 / 4);
        assert!(counts.iter().all(|&other| other == first), "{name}: {counts:?}");
        let found = (first.allocations, first.copies, first.writes, first.submits, first.words_read);
        assert_eq!(found, (0, 0, 1, 1, logits), "{name}");
    });
}

pub fn a_narrowed_output_reads_only_the_largest(open: Open) {
    let ((gpu, watch), graph, mut noise) = (strict(open, |_| {}), Graph::new(), Noise::new(1));
    graph.output("y", -graph.input("x", DType::F32, dims!["rows", "width"]));
    let mut executor = gpu.compile(&graph.finish().unwrap()).unwrap();
    let runs = [
        (3, 5000, Some(40)),
        (1, 700, Some(1)),
        (2, 9, Some(9)),
        (4, 300, Some(64)),
        (2, 300, Some(65)),
        (2, 70, None),
    ];
    for (rows, width, keep) in runs {
        let x = noise.floats(&[rows, width]);
        executor.narrow(0, keep);
        run(&mut *executor, std::slice::from_ref(&x)).unwrap();
        let kept = keep.filter(|&keep| keep <= 64 && keep < width);
        let mut wanted: Vec<f32> = x.values::<f32>().unwrap().iter().map(|value| -value).collect();
        for row in wanted.chunks_mut(width) {
            let mut order = Vec::from_iter(0..width);
            order.sort_by(|&a, &b| row[b].total_cmp(&row[a]));
            order[kept.unwrap_or(width)..].iter().for_each(|&index| row[index] = f32::NEG_INFINITY);
        }
        assert!(executor.output(0).values::<f32>().unwrap() == wanted, "{keep:?} of {width}");
        assert_eq!(watch.take().words_read as usize, rows * kept.map_or(width, |keep| 2 * keep));
    }
}

/// A function that needs `f64` between two kernels.
pub fn partly_double() -> Function {
    let graph = Graph::new();
    let wide = graph.input("x", DType::F32, ["n"]).softmax().cast(DType::F64);
    graph.output("y", (wide * wide).cast(DType::F32).softmax());
    graph.finish().unwrap()
}

pub fn kernels_and_the_host_take_turns(open: Open) {
    let options = GpuOptions { poison: true, ..GpuOptions::default() };
    let (gpu, watch) = Watch::over(open(), options, |target| target.has_float64 = false);
    let runs = [7, 30_000].map(|len| vec![Noise::new(2).floats(&[len])]);
    assert_agree(&gpu, &partly_double(), &runs, 1e-5, "partly on the host");
    assert!(watch.take().submits >= 4);
}

pub fn a_replaced_function_keeps_the_state(open: Open) {
    let ((_, function), (gpu, _)) = (decoders().next().unwrap(), strict(open, |_| {}));
    let other = frit_opt::optimize(&function).unwrap();
    let [found, wanted] = [&gpu as &dyn Backend, &Reference].map(|backend| {
        let mut executor = backend.compile(&function).unwrap();
        run(&mut *executor, &step(0, 9)).unwrap();
        executor.replace(&other).unwrap();
        decode(&mut *executor, 9);
        executor.output(0).to_tensor().unwrap()
    });
    assert_close(&found, &wanted, 1e-4, "after replacing");
    let error = gpu.compile(&function).unwrap().replace(&partly_double()).unwrap_err();
    assert!(error.to_string().contains("other states"), "{error}");
}

pub fn large_values_stay_on_the_device_through_a_loop(open: Open) {
    const LEN: usize = 20_000;
    let ((gpu, watch), graph, mut noise) = (strict(open, |_| {}), Graph::new(), Noise::new(3));
    let (x, count) = (graph.input("x", DType::F32, [LEN]), graph.input("count", DType::I32, dims![]));
    let results =
        graph.scan(count.greater(0), &[count, x, graph.constant(noise.floats(&[LEN])), -x], "trips", 1, |v| {
            let sum = v[0].graph().branch(v[0].greater(2), &v[1..], |v| vec![v[0] + v[2]], |v| vec![v[1]])[0];
            vec![v[0].greater(1), v[0] - 1, v[2], v[1] * 0.5, sum]
        });
    graph.output("carried", results[1]);
    graph.output("stacked", results[3]);
    let runs = [5i32, 0, 2].map(|count| vec![noise.floats(&[LEN]), Tensor::scalar(count)]);
    assert_agree(&gpu, &graph.finish().unwrap(), &runs, 1e-6, "a loop");
    let (outputs, conditions) = ((3 + 7) * LEN as u64, 3 + 2 * 7);
    assert!(watch.take().words_read <= outputs + conditions);
}

pub fn a_batch_may_outgrow_its_first_buffer_of_words(open: Open) {
    let options = GpuOptions { optimize: false, fuse: false, ..GpuOptions::default() };
    let ((gpu, watch), graph) = (Watch::over(open(), options, |_| {}), Graph::new());
    let inputs = Vec::from_iter((0..20).map(|index| graph.input(&format!("x{index}"), DType::F32, [16_000])));
    graph.output("y", inputs.into_iter().reduce(|sum, x| sum + x).unwrap());
    let runs = [0, 20].map(|first| (first..first + 20).map(|seed| Noise::new(seed).floats(&[16_000])).collect());
    assert_agree(&gpu, &graph.finish().unwrap(), &runs, 1e-6, "a long sum");
    assert_eq!(watch.take().submits, 2);
}
