//! Every kernel goes through NVIDIA's own compiler, which needs no card.

use std::collections::HashSet;
use std::sync::mpsc;

use frit_base::Result;
use frit_gpu::cuda::{self, Compiler};
use frit_gpu::{Batch, BufferId, Device, Gpu, GpuOptions, Kernel, KernelId, Region, Target};
use frit_ir::{Attention, Backend, DType, Graph, Op, Segments, Storage, Tensor, Value};
use frit_quant::Format;
use frit_testing::Noise;
use frit_testing::cases::{self, Case};

use crate::suites::run;

/// Computes nothing, and hands over the kernels that it is given.
struct Collector {
    target: Target,
    buffers: u32,
    kernels: mpsc::Sender<Kernel>,
}

impl Device for Collector {
    fn name(&self) -> &str {
        "collector"
    }

    fn target(&self) -> &Target {
        &self.target
    }

    fn alignment(&self) -> u64 {
        4
    }

    fn allocate(&mut self, _: u64) -> Result<BufferId> {
        self.buffers += 1;
        Ok(BufferId(self.buffers))
    }

    fn free(&mut self, _: BufferId) {}

    fn write(&mut self, _: Region, _: &[u8]) -> Result<()> {
        Ok(())
    }

    fn copy(&mut self, _: Region, _: Region) -> Result<()> {
        Ok(())
    }

    fn submit(&mut self, _: &Batch) -> Result<()> {
        Ok(())
    }

    fn read(&mut self, _: Region, bytes: &mut [u8]) -> Result<()> {
        bytes.fill(0);
        Ok(())
    }

    fn load(&mut self, kernel: &Kernel) -> Result<KernelId> {
        self.kernels.send(kernel.clone()).unwrap();
        Ok(KernelId(0))
    }
}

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
        x[0].delta_rule("memory", x[0], mixed.silu().reshape([-1, 32, 128]), [x[2].sigmoid(); 2], true, segments)
    }));
    layers
}

/// The kernels that the op suite and the layers launch on a large card.
fn kernels(sm: i32) -> Vec<Kernel> {
    let (kernels, received) = mpsc::channel();
    let collector = Collector { target: cuda::target(sm, 170, 1024, 48 << 10), buffers: 0, kernels };
    let gpu = Gpu::new(Box::new(collector), GpuOptions { host_fallback: false, ..GpuOptions::default() });
    for (cases, may_fail) in [(layers(), false), (cases::all(), true)] {
        for Case { name, function, runs } in cases {
            let mut executor = gpu.compile(&function).unwrap_or_else(|error| panic!("{name}: {error}"));
            executor.narrow(0, (!may_fail).then_some(2));
            // A size that is read back is zero here, which a case may refuse.
            let errors = runs.iter().filter_map(|inputs| run(&mut *executor, inputs).err());
            errors
                .for_each(|error| assert!(may_fail && error.kind() == frit_base::ErrorKind::Input, "{name}: {error}"));
        }
    }
    let mut seen = HashSet::new();
    received.try_iter().filter(|kernel| seen.insert(kernel.clone())).collect()
}

/// The kernels as one program, each with its place after its name.
fn program(kernels: &[Kernel]) -> String {
    let part = |(index, kernel): (usize, &Kernel)| {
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

fn every_kernel_fits(sm: i32) {
    let (compiler, kernels) = (Compiler::find(sm, 13).unwrap(), kernels(sm));
    let mut defects = Vec::new();
    for kernels in kernels.chunks(64) {
        let log = compiler.compile(&program(kernels), &["--ptxas-options=-v"]).unwrap().log;
        for (index, Kernel { name, threads, .. }) in kernels.iter().enumerate() {
            let (_, report) = log.split_once(&format!("properties for {name}_{index}\n")).expect("a report");
            let report = report.split("Compiling entry").next().unwrap();
            let [registers, spilled] = ["registers", "bytes spill stores"].map(|what| figure(report, what).unwrap());
            let (shared, stack) =
                (figure(report, "bytes smem").unwrap_or(0), figure(report, "bytes stack frame").unwrap());
            let line = format!(
                "{name}: {threads} threads, {registers} registers, {shared} shared, {spilled} spilled, {stack} stack"
            );
            println!("sm_{sm} {line}");
            if registers * threads > 64 << 10 || shared > 48 << 10 || spilled > 0 {
                defects.push(line);
            }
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
