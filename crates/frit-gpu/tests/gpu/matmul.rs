//! The paths of the matmul kernels that the op cases are too small to reach.

use std::sync::mpsc;

use frit_base::Result;
use frit_gpu::{Batch, BufferId, Device, Dialect, Gpu, GpuOptions, Kernel, KernelId, Region, Target};
use frit_ir::{Backend, DType, Function, Graph, Op, Tensor, Value, Window, dims};
use frit_quant::{Format, Packed};
use frit_testing::cases::{Case, formats};
use frit_testing::{Noise, assert_agree};

use crate::suites::{Open, check_each, run, strict};
use crate::watch::{SMALLEST, Watch};

/// Computes nothing, and tells the kernel of each launch.
struct Recorder {
    buffers: u32,
    kernels: Vec<Kernel>,
    launches: mpsc::Sender<Kernel>,
}

impl Device for Recorder {
    fn name(&self) -> &str {
        "recorder"
    }

    fn target(&self) -> &Target {
        &SMALLEST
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

    fn submit(&mut self, batch: &Batch) -> Result<()> {
        let kernels = batch.launches.iter().map(|launch| self.kernels[launch.kernel.0 as usize].clone());
        kernels.for_each(|kernel| self.launches.send(kernel).unwrap());
        Ok(())
    }

    fn read(&mut self, _: Region, bytes: &mut [u8]) -> Result<()> {
        bytes.fill(0);
        Ok(())
    }

    fn load(&mut self, kernel: &Kernel) -> Result<KernelId> {
        self.kernels.push(kernel.clone());
        Ok(KernelId(self.kernels.len() as u32 - 1))
    }
}

/// Inputs for a function whose only symbol is its number of tokens.
fn inputs(function: &Function, tokens: usize) -> Vec<Tensor> {
    let mut noise = Noise::new(tokens as u64);
    let input = |(_, ty): (_, frit_ir::Type)| {
        let shape = Vec::from_iter(ty.shape.iter().map(|dim| dim.as_size().unwrap_or(tokens)));
        if ty.dtype == DType::I64 { noise.indices(&shape, EXPERTS) } else { noise.floats(&shape) }
    };
    function.inputs().into_iter().map(input).collect()
}

fn launches(function: &Function, tokens: usize, limit: impl FnOnce(&mut Target)) -> Vec<Kernel> {
    let ((launches, told), options) = (mpsc::channel(), GpuOptions { host_fallback: false, ..GpuOptions::default() });
    let (gpu, _) = Watch::over(Box::new(Recorder { buffers: 0, kernels: Vec::new(), launches }), options, limit);
    run(&mut *gpu.compile(function).unwrap(), &inputs(function, tokens)).unwrap();
    told.try_iter().collect()
}

fn linear<'g>(x: Value<'g>, shape: [usize; 2], format: Format, noise: &mut Noise) -> Value<'g> {
    let weight = x.graph().constant(noise.packed(&shape, format));
    x.graph().apply(Op::MatMul { transposed: true, int8: format.is_integer() }, &[x, weight])
}

/// A function of `x[n, width]`.
fn layer(width: usize, build: impl for<'g> FnOnce(Value<'g>, &mut Noise) -> Value<'g>) -> Function {
    let graph = Graph::new();
    graph.output("y", build(graph.input("x", DType::F32, dims!["n", width]), &mut Noise::new(4)));
    graph.finish().unwrap()
}

const EXPERTS: usize = 3;

fn swiglu<'g>(x: Value<'g>, up: Format, noise: &mut Noise) -> Value<'g> {
    let (shape, bias) = ([96, x.dim(1).as_size().unwrap()], x.graph().constant(noise.floats(&[96])));
    linear(x, shape, Format::Q8_0, noise).silu() * (linear(x, shape, up, noise) + bias)
}

fn gated_norm<'g>(x: Value<'g>, head: usize, noise: &mut Noise) -> Value<'g> {
    let (gain, z) = (x.graph().constant(noise.floats(&[head])), x.graph().input("z", DType::F32, dims!["n", 384]));
    x.reshape(dims![x.dim(0), 384 / head, head]).rms_norm(gain, 1e-6).reshape(dims![x.dim(0), 384]) * z.silu()
}

/// Layers whose last product takes a gated value, and their launches for one token and for 12.
fn gated_layers() -> impl Iterator<Item = (String, (Function, [&'static str; 2]))> {
    let down = |up| layer(64, |x, noise| linear(swiglu(x, up, noise), [40, 96], Format::Q4_0, noise));
    let out = |head| layer(384, |x, noise| linear(gated_norm(x, head, noise), [40, 384], Format::Q8_0, noise));
    let twice = layer(64, |x, noise| {
        let inner = swiglu(x, Format::Q4_0, noise);
        x.graph().output("inner", inner);
        linear(inner, [40, 96], Format::Q4_0, noise)
    });
    let rotated = layer(384, |x, noise| {
        let scaled = gated_norm(x, 64, noise) * x.graph().constant(noise.floats(&[384]));
        linear(x.graph().apply(Op::Hadamard { block: 128 }, &[scaled]), [40, 384], Format::Q8_0, noise)
    });
    let experts = layer(64, |x, noise| {
        let (graph, x) = (x.graph(), x.unsqueeze(1));
        let chosen = graph.input("chosen", DType::I64, dims!["n", 2]);
        let mut routed = |x| {
            let weights = graph.constant(noise.packed(&[EXPERTS, 64, 64], Format::Q8_0));
            graph.apply(Op::RoutedMatMul { int8: true }, &[x, weights, chosen])
        };
        let inner = routed(x).silu() * routed(x);
        routed(inner)
    });
    let layers = [
        ("swiglu", down(Format::Q4_0), ["prelude vector vector", "prelude int8 int8 prelude int8"]),
        (
            "swiglu of two forms",
            down(Format::F16),
            ["prelude vector vector prelude vector", "prelude int8 tiled prelude int8"],
        ),
        ("swiglu that is read twice", twice, ["prelude vector prelude vector", "prelude int8 int8 prelude int8"]),
        ("gated norm", out(128), ["prelude vector", "prelude int8"]),
        ("gated norm of odd heads", out(96), ["rms prelude vector", "rms prelude int8"]),
        ("gated norm with a rotation", rotated, ["prelude vector", "prelude int8"]),
        (
            "experts",
            experts,
            [
                "prelude vector prelude vector prelude vector",
                "prelude route int8 prelude route int8 prelude route int8",
            ],
        ),
    ];
    layers.into_iter().map(|(name, function, launches)| (name.to_owned(), (function, launches)))
}

#[test]
fn gates_share_a_launch_with_the_rounding() {
    check_each(gated_layers(), |(function, wanted)| {
        let found = [1, 12].map(|tokens| {
            let kernels = launches(&function, tokens, |_| {});
            Vec::from_iter(kernels.iter().filter_map(|kernel| kernel.name.split('_').next())).join(" ")
        });
        assert_eq!(found, wanted);
    });
}

/// No value of these seeds is so near a tie that its last bit decides its code.
pub fn gates_that_round_agree_with_the_interpreter(open: Open) {
    let (gpu, _) = strict(open, |_| {});
    let (small, _) =
        strict(open, |it| (it.binding_words, it.shared_words, it.subgroup, it.has_mma) = (2000, 4096, 1, false));
    check_each(gated_layers(), |(function, _)| {
        assert_agree(&gpu, &function, &[1, 7, 12].map(|tokens| inputs(&function, tokens)), 2e-5, "a gate");
        assert_agree(&small, &function, &[inputs(&function, 22)], 2e-5, "a gate on a small device");
    });
    let long = layer(1056, |x, noise| linear(swiglu(x, Format::Q4_K, noise), [40, 96], Format::Q4_0, noise));
    assert_agree(&gpu, &long, &[1, 5, 9].map(|tokens| inputs(&long, tokens)), 2e-5, "a gate of long rows");
}

#[test]
fn tiles_follow_the_device_and_the_size_of_the_product() {
    // Threads and KiB that the device has, tokens, and the threads and KiB of a block of int8 and of floats.
    let choices = [
        ((1024, 227), 128, [(256, 36), (256, 12)]),
        ((1024, 32), 128, [(256, 18), (256, 12)]),
        ((256, 16), 128, [(256, 9), (256, 12)]),
        ((256, 10), 128, [(256, 9), (256, 8)]),
        ((128, 227), 128, [(128, 15), (128, 4)]),
        ((1024, 227), 12, [(128, 15), (128, 4)]),
    ];
    for ((threads, kib), tokens, wanted) in choices {
        let found = [Format::Q8_0, Format::F16].map(|format| {
            let function = layer(64, |x, noise| linear(x, [256, 64], format, noise));
            let limit = |it: &mut Target| {
                *it = Target {
                    dialect: Dialect::Cuda,
                    subgroup: 32,
                    has_mma: true,
                    threads,
                    shared_words: kib * 256,
                    ..*it
                };
            };
            let tile = launches(&function, tokens, limit).pop().unwrap();
            (tile.threads, tile.shared_words() / 256)
        });
        assert_eq!(found, wanted, "{tokens} tokens, with {threads} threads and {kib} KiB");
    }
}

/// Products that fill the large tiles, where the op cases take the small ones.
pub fn wide_cases() -> Vec<Case> {
    let matmul = |format: Format| (format!("{format}"), layer(64, |x, noise| linear(x, [100, 64], format, noise)));
    let convolutions = layer(16, |x, noise| {
        let (image, windows) = (x.reshape(dims![1, x.dim(0), 4, 4]), [Window::new(2), Window::new(2)]);
        let [forward, transposed] = [[100, 16], [400, 4]].map(|shape| x.graph().constant(noise.floats(&shape)));
        x.graph().output("transposed", image.conv_transpose(transposed, &windows, 1));
        image.conv(forward, &windows, 1) * image.conv(x.graph().input("w", DType::F32, [100, 16]), &windows, 1)
    });
    let experts = layer(32, |x, noise| {
        let (graph, chosen) = (x.graph(), x.graph().input("chosen", DType::I64, dims!["n", 2]));
        let mut routed = |format: Format| {
            let weights = graph.constant(noise.packed(&[EXPERTS, 100, 32], format));
            graph.apply(Op::RoutedMatMul { int8: format.is_integer() }, &[x.unsqueeze(1), weights, chosen])
        };
        routed(Format::Q4_0) + routed(Format::F16)
    });
    let others = [("convolutions".into(), convolutions), ("experts".into(), experts)];
    let case = |(name, function)| Case { name: format!("wide {name}"), runs: vec![inputs(&function, 30)], function };
    formats().into_iter().map(matmul).chain(others).map(case).collect()
}

pub fn every_tile_agrees_with_the_interpreter(open: Open) {
    let (gpu, _) = strict(open, |_| {});
    check_each(wide_cases().into_iter().map(|case| (case.name.clone(), case)), |case| case.check(&gpu));
    for (threads, kib) in [(256, 48), (256, 16), (256, 10), (128, 5)] {
        let (gpu, _) = strict(open, |it| (it.threads, it.shared_words) = (threads, it.shared_words.min(kib * 256)));
        for format in [Format::Q4_0, Format::F16] {
            let function = layer(160, |x, noise| linear(x, [150, 160], format, noise));
            assert_agree(&gpu, &function, &[inputs(&function, 70)], 2e-5, &format!("{format} in {kib} KiB"));
        }
    }
}

/// Checks a function of computed values on a device whose bindings have so many words.
fn check_split(
    open: Open,
    words: u64,
    shapes: [&[usize]; 2],
    build: impl for<'g> FnOnce([Value<'g>; 2]) -> Vec<Value<'g>>,
) {
    let graph = Graph::new();
    let values = [0, 1].map(|at| graph.input(&format!("x{at}"), DType::F32, shapes[at].iter().copied()));
    build(values).into_iter().enumerate().for_each(|(index, y)| graph.output(&format!("y{index}"), y));
    let (function, (gpu, _)) = (graph.finish().unwrap(), strict(open, |target| target.binding_words = words));
    assert_agree(&gpu, &function, &[inputs(&function, 0)], 2e-5, &format!("{shapes:?}"));
}

pub fn products_of_computed_values_span_bindings(open: Open) {
    let products: [([&[usize]; 2], bool); 4] = [
        ([&[2, 30, 21], &[1, 50, 21]], true),
        ([&[30, 21], &[2, 21, 50]], false),
        ([&[2, 3], &[700, 3]], true),
        ([&[2, 3], &[3, 700]], false),
    ];
    for (shapes, transposed) in products {
        check_split(open, 400, shapes, |x| vec![x[0].graph().apply(Op::MatMul { transposed, int8: false }, &x)]);
    }
}

/// Neither an image nor a weight fits, and the weight's shards end within groups and within taps.
pub fn convolutions_span_bindings(open: Open) {
    for (groups, stride, dilation, before, after) in [(1, 1, 1, 1, 1), (3, 2, 2, 3, 0), (6, 3, 1, 0, 9)] {
        let windows = [Window::new(3).stride(stride).dilation(dilation).padding(before, after), Window::new(2)];
        let (image, noise, inputs) = ([2, 40, 4, 12], &mut Noise::new(5), 12 / groups);
        let shape = [90, 6 * inputs];
        check_split(open, 1200, [&image, &shape], |[x, weights]| {
            let [fixed, bias] = [&shape[..], &[90]].map(|shape| x.graph().constant(noise.floats(shape)));
            let given = x.conv(weights, &windows, groups);
            vec![given, (x.conv(fixed, &windows, groups) + bias + given).relu()]
        });
        let shape = [6 * 114, inputs];
        check_split(open, 1200, [&image, &shape], |[x, weights]| {
            let fixed = x.graph().constant(noise.floats(&shape));
            [fixed, weights].map(|weights| x.conv_transpose(weights, &windows, groups)).into()
        });
    }
}

/// A gate of two formats, and a projection with a bias and a residual.
fn check_projections(gpu: &Gpu, (rows, columns): (usize, usize), tokens: &[usize]) {
    let (graph, mut noise) = (Graph::new(), Noise::new(1));
    let [x, residual] =
        [("x", columns), ("residual", rows)].map(|(name, width)| graph.input(name, DType::F32, dims!["n", width]));
    let bias = graph.constant(noise.floats(&[rows]));
    let mut linear = |format| linear(x, [rows, columns], format, &mut noise);
    graph.output("gated", linear(Format::Q4_K).silu() * linear(Format::Q6_K));
    graph.output("joined", linear(Format::F16) + bias + residual);
    let runs = tokens.iter().map(|&tokens| vec![noise.floats(&[tokens, columns]), noise.floats(&[tokens, rows])]);
    assert_agree(gpu, &graph.finish().unwrap(), &Vec::from_iter(runs), 2e-5, "projections");
}

pub fn long_rows_are_split_to_fill_a_large_card(open: Open) {
    check_projections(&strict(open, |target| target.multiprocessors = 170).0, (20, 2090), &[1, 7, 9]);
}

pub fn projections_span_tiles_shards_and_bindings(open: Open) {
    check_projections(&strict(open, |target| target.multiprocessors = 1).0, (140, 170), &[70]);
    let (gpu, _) = strict(open, |target| (target.binding_words, target.shared_words) = (3000, 4096));
    check_projections(&gpu, (140, 170), &[2, 30]);
}

pub fn experts_span_shards(open: Open) {
    let (graph, mut noise) = (Graph::new(), Noise::new(2));
    let (x, chosen) = (graph.input("x", DType::F32, dims!["n", 1, 64]), graph.input("e", DType::I64, dims!["n", 2]));
    let weights = graph.constant(noise.packed(&[5, 40, 64], Format::Q8_0));
    graph.output("y", graph.apply(Op::RoutedMatMul { int8: true }, &[x, weights, chosen]));
    let runs = [3, 40].map(|tokens| vec![noise.floats(&[tokens, 1, 64]), noise.indices(&[tokens, 2], 5)]);
    assert_agree(
        &strict(open, |target| target.binding_words = 2000).0,
        &graph.finish().unwrap(),
        &runs,
        2e-5,
        "experts",
    );
}

/// Through an identity matrix, the result is the rounded activations themselves.
pub fn activations_are_rounded_to_the_bit(open: Open) {
    let (graph, identity) = (Graph::new(), Vec::from_iter((0..32 * 32).map(|at| f32::from(at % 33 == 0))));
    let inputs =
        [graph.input("x", DType::F32, dims![200, 32]), graph.constant(Packed::from_f32(&[32, 32], &identity).unwrap())];
    graph.output("y", graph.apply(Op::MatMul { transposed: true, int8: true }, &inputs));
    let mut x = Noise::new(3).floats(&[200, 32]).to_f64();
    // Half the scales lie halfway between two that have 11 bits.
    (0..100).for_each(|row| x[32 * row] = 127.0 * (2049.0 + 2.0 * row as f64) / 2048.0);
    let runs = [vec![Tensor::from_f64(DType::F32, &[200, 32], x)]];
    assert_agree(&strict(open, |_| {}).0, &graph.finish().unwrap(), &runs, 0.0, "rounding");
}
