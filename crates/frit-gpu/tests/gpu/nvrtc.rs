//! Every kernel goes through NVIDIA's own compiler, which needs no card.

use std::collections::HashMap;
use std::fs;
use std::sync::{Arc, Mutex, PoisonError};

use frit_base::{ErrorKind, checksum};
use frit_gpu::cuda::{self, Compiler};
use frit_gpu::{GpuOptions, Kernel, Target};
use frit_ir::{Attention, Backend, DType, Graph, Op, Segments, Storage, Tensor, Value};
use frit_quant::Format;
use frit_testing::Noise;
use frit_testing::cases::{self, Case};

use crate::suites::run;
use crate::watch::{Watch, blank};

/// A layer that takes rows of these shapes, run on a prompt, a small batch and a token.
fn layer(
    name: String,
    shapes: &[&[usize]],
    build: impl for<'g> FnOnce(&'g Graph, &[Value<'g>], Segments<'g>) -> Value<'g>,
) -> Case {
    let graph = Graph::new();
    let [slots, past, lengths] = ["slots", "past", "lengths"].map(|name| graph.input(name, DType::I64, [1]));
    let declare = |(index, shape): (usize, &&[usize])| {
        let dims = ["tokens".into()].into_iter().chain(shape.iter().map(|&size| frit_ir::Dim::from(size)));
        graph.input(&format!("x{index}"), DType::F32, dims)
    };
    let rows = Vec::from_iter(shapes.iter().enumerate().map(declare));
    graph.output("y", build(&graph, &rows, Segments { slots, past, lengths }));
    let inputs = |(past, tokens): (i64, usize)| {
        let zeros = |shape: &&[usize]| {
            let shape = [&[tokens], *shape].concat();
            Tensor::from_f64(DType::F32, &shape, vec![0.0; shape.iter().product()])
        };
        [0, past, tokens as i64]
            .map(|value| Tensor::vector(vec![value]))
            .into_iter()
            .chain(shapes.iter().map(zeros))
            .collect()
    };
    Case { name, function: graph.finish().unwrap(), runs: [(0, 300), (300, 4), (304, 1)].map(inputs).into() }
}

/// Layers with the widths and formats of real models.
fn layers() -> Vec<Case> {
    let (noise, mut layers) = (&mut Noise::new(1), Vec::new());
    for format in [Format::Q4_K, Format::Q5_K, Format::Q6_K, Format::Q8_0, Format::Q4_0, Format::F16, Format::BF16] {
        let int8 = ![Format::F16, Format::BF16].contains(&format);
        let [up, down] = [[256, 2560], [2560, 256]].map(|shape| noise.packed(&shape, format));
        layers.push(layer(format!("feed-forward in {format}"), &[&[2560]], |g, x, _| {
            let linear = |x, weight| g.apply(Op::MatMul { transposed: true, int8 }, &[x, g.constant(weight)]);
            let normed = x[0].rms_norm(g.constant(noise.floats(&[2560])), 1e-6);
            x[0] + linear(linear(normed, up.clone()).silu() * linear(normed, up), down)
        }));
    }
    let attentions =
        [(9, 3, 64, Storage::F16), (32, 8, 128, Storage::F16), (32, 8, 128, Storage::Q8), (16, 4, 256, Storage::F16)];
    for (heads, groups, width, storage) in attentions {
        let shapes: [&[_]; 2] = [&[heads, width], &[groups, width]];
        let mut case = layer(format!("attention of width {width} in {storage:?}"), &shapes, |g, x, segments| {
            g.cache("cache", groups, width, width).attend(x[0], x[1], x[1], segments, Attention::causal(0.1))
        });
        case.function.set_cache_storage(storage);
        layers.push(case);
    }
    layers.push(layer("delta rule".into(), &[&[16, 128], &[32, 128], &[32]], |g, x, segments| {
        let mixed = x[1].reshape([-1, 4096]).causal_conv("window", g.constant(noise.floats(&[4, 4096])), segments);
        let gate = x[2].sigmoid();
        x[0].delta_rule("memory", x[0], mixed.silu().reshape([-1, 32, 128]), gate, gate, true, segments)
    }));
    layers
}

/// The kernels that the op suite and the layers launch.
fn collect(card: Target) -> Vec<Kernel> {
    let options = GpuOptions { host_fallback: false, ..GpuOptions::default() };
    let (gpu, watch) = Watch::over(blank(), options, |target| *target = card);
    for (cases, may_fail) in [(layers(), false), (crate::matmul::wide_cases(), false), (cases::common(), true)] {
        for Case { name, function, runs } in cases {
            let mut executor = gpu.compile(&function).unwrap_or_else(|error| panic!("{name}: {error}"));
            executor.narrow(0, (!may_fail).then_some(2));
            // A size that is read back is zero here, which a case may refuse.
            let errors = runs.iter().filter_map(|inputs| run(&mut *executor, inputs).err());
            errors.for_each(|error| assert!(may_fail && error.kind() == ErrorKind::Input, "{name}: {error}"));
        }
    }
    watch.kernels()
}

/// Those of a large card. Architectures with the same abilities share them.
fn kernels(sm: i32) -> Arc<[Kernel]> {
    static COLLECTED: Mutex<Vec<(Target, Arc<[Kernel]>)>> = Mutex::new(Vec::new());
    let (card, mut collected) =
        (cuda::target(sm, 170, 1024, 48 << 10), COLLECTED.lock().unwrap_or_else(PoisonError::into_inner));
    let known = collected.iter().find(|(target, _)| *target == card).map(|(_, kernels)| kernels.clone());
    known.unwrap_or_else(|| {
        let kernels = Arc::<[_]>::from(collect(card));
        collected.push((card, kernels.clone()));
        kernels
    })
}

/// The kernels as one program, each with its place after its name.
fn program(kernels: &[&Kernel]) -> String {
    let part = |(index, kernel): (usize, &&Kernel)| {
        let source =
            Kernel::cuda(kernel).replacen(&format!("frit_{}(", kernel.name), &format!("{}_{index}(", kernel.name), 1);
        source[if index == 0 { 0 } else { source.find("extern \"C\"").unwrap() }..].to_owned()
    };
    kernels.iter().enumerate().map(part).collect()
}

/// The number before `what` in the assembler's report on a kernel.
fn figure(report: &str, what: &str) -> Option<u32> {
    report.split_once(what)?.0.split_whitespace().next_back()?.parse().ok()
}

/// Each kernel's registers, and its bytes of shared memory, of spills and of stack.
fn assemble(compiler: &Compiler, kernels: &[&Kernel]) -> Vec<[u32; 4]> {
    let log = compiler.compile(&program(kernels), &["--ptxas-options=-v"]).unwrap().log;
    let figures = |(index, kernel): (usize, &&Kernel)| {
        let (_, report) = log.split_once(&format!("properties for {}_{index}\n", kernel.name)).expect("a report");
        let figure = |what| figure(report.split("Compiling entry").next()?, what);
        let [registers, spilled, stack] =
            ["registers", "bytes spill stores", "bytes stack frame"].map(|what| figure(what).expect(what));
        [registers, figure("bytes smem").unwrap_or(0), spilled, stack]
    };
    kernels.iter().enumerate().map(figures).collect()
}

/// The figures of each kernel. Those of the last run are kept on disk, so only a changed source is compiled.
fn measure(sm: i32, kernels: &[Kernel]) -> Vec<[u32; 4]> {
    let (compiler, folder) = (Compiler::find(sm, 13).unwrap(), dirs::cache_dir().unwrap().join("frit"));
    let file = folder.join(format!("{compiler} for sm_{sm}"));
    let kept = fs::read(&file).unwrap_or_default();
    let records = kept.chunks_exact(size_of::<[u64; 3]>()).map(bytemuck::pod_read_unaligned::<[u64; 3]>);
    let mut known: HashMap<u64, [u32; 4]> = records.map(|[key, figures @ ..]| (key, bytemuck::cast(figures))).collect();
    let keys = Vec::from_iter(kernels.iter().map(|kernel| checksum::sum(kernel.cuda().as_bytes())));
    for new in Vec::from_iter(keys.iter().zip(kernels).filter(|(key, _)| !known.contains_key(key))).chunks(64) {
        let (keys, kernels): (Vec<u64>, Vec<_>) = new.iter().copied().unzip();
        known.extend(keys.into_iter().zip(assemble(&compiler, &kernels)));
    }
    let figures = Vec::from_iter(keys.iter().map(|key| known[key]));
    let record = |(key, figures): (&u64, &[u32; 4])| [bytemuck::bytes_of(key), bytemuck::bytes_of(figures)].concat();
    fs::create_dir_all(folder).unwrap();
    fs::write(file, Vec::from_iter(keys.iter().zip(&figures).flat_map(record))).unwrap();
    figures
}

fn every_kernel_fits(sm: i32) {
    let (kernels, mut defects) = (kernels(sm), Vec::new());
    for (Kernel { name, threads, .. }, [registers, shared, spilled, stack]) in kernels.iter().zip(measure(sm, &kernels))
    {
        let line = format!(
            "{name}: {threads} threads, {registers} registers, {shared} shared, {spilled} spilled, {stack} stack"
        );
        println!("sm_{sm} {line}");
        if registers * threads > 64 << 10 || shared > 48 << 10 || spilled > 0 {
            defects.push(line);
        }
    }
    assert!(kernels.len() > 100, "only {} kernels were launched", kernels.len());
    assert!(defects.is_empty(), "on sm_{sm}:\n{}", defects.join("\n"));
}

macro_rules! architectures {
    ($($name:ident $sm:literal),*) => {$(
        #[test]
        #[ignore = "needs NVRTC 12.8 or later"]
        fn $name() {
            every_kernel_fits($sm);
        }
    )*};
}

architectures!(sm_75 75, sm_80 80, sm_89 89, sm_90 90, sm_120 120);
