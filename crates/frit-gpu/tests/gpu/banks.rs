//! States and attention that are larger than a binding, or than the memory that is left.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use frit_base::{ErrorKind, Result, ensure};
use frit_gpu::{Batch, BufferId, Device, GpuOptions, Kernel, KernelId, Region, Target};
use frit_ir::{Attention, DType, Graph, Storage, Tensor};
use frit_testing::{Noise, assert_agree};

use crate::sequence::{Layer, Twins, small_layers};
use crate::suites::{Open, check_each, run, strict};
use crate::watch::Watch;

/// The words of a binding: two pages of the small layers' keys in `f32`, and eight in int8.
const BINDING: u64 = 5 << 10;

/// Four of its states fill a binding.
fn wide_recurrent() -> Layer {
    Layer::recurrent([2, 1, 16, 40], 12)
}

pub fn states_span_bindings(open: Open) {
    let with = |fuse| {
        let options = GpuOptions { host_fallback: false, poison: true, fuse, optimize: fuse, ..GpuOptions::default() };
        Watch::over(open(), options, |it| (it.binding_words, it.multiprocessors) = (BINDING, 16)).0
    };
    let (fused, unfused) = (with(true), with(false));
    let others = [
        ("window", Layer::attention([4, 2, 13, 7], Storage::F16, Some(100), 1.0), &fused),
        ("wide recurrent", wide_recurrent(), &fused),
        ("unfused attention", Layer::attention([4, 2, 13, 7], Storage::F32, None, 1.0), &unfused),
        ("unfused recurrent", wide_recurrent(), &unfused),
    ];
    let layers = small_layers().map(|(name, layer)| (name, (layer, &fused)));
    check_each(layers.chain(others.map(|(name, layer, gpu)| (name.into(), (layer, gpu)))), |(layer, gpu)| {
        let mut twins = Twins::new(gpu, layer);
        // The pages of these two take turns, and the first prompt is itself longer than a binding.
        twins.step(&[(0, 0, 210), (2, 0, 0), (1, 0, 60)]);
        twins.step(&[(1, 60, 10), (0, 210, 50)]);
        twins.both(|executor| [3, 4, 5, 6].map(|to| executor.fork(0, to)));
        twins.step(&[(6, 260, 1), (1, 70, 1), (3, 260, 3), (2, 0, 1), (4, 260, 1), (5, 260, 2)]);
        for state in 0..2 {
            let saved = twins.device.save(state, 5).unwrap();
            twins.both(|executor| executor.restore(state, 7, 262, &saved).unwrap());
            twins.cpu.restore(state, 5, 262, &saved).unwrap();
        }
        twins.step(&[(7, 262, 1), (5, 262, 1), (0, 260, 1)]);
    });
}

/// A name, the options, the lengths of the queries and of the keys, and the shape of the bias if there is one.
type Case = (&'static str, Attention, &'static [i64], &'static [i64], &'static [usize]);

pub fn attention_spans_bindings(open: Open) {
    let (gpu, _) = strict(open, |target| target.binding_words = BINDING);
    let (full, causal) = (Attention::full(0.5), Attention::causal(0.5));
    let cases: [Case; 7] = [
        ("one long segment", causal, &[110], &[450], &[]),
        ("a window", full.window(Some(40)), &[3, 230], &[7, 230], &[]),
        ("many segments", full, &[30, 0, 50, 1, 45, 9], &[90, 5, 120, 0, 130, 70], &[]),
        ("a bias whose heads fit one by one", full, &[30], &[70], &[4, 30, 70]),
        ("a bias whose heads do not", causal, &[20, 40], &[30, 220], &[4, 60, 250]),
        ("a bias for all heads", full, &[70], &[100], &[1, 70, 100]),
        ("a bias for each segment", full, &[20; 4], &[30; 4], &[4, 4, 20, 30]),
    ];
    check_each(cases.map(|case| (case.0.into(), case)), |(name, options, queries, keys, bias)| {
        let (graph, mut noise) = (Graph::new(), Noise::new(4));
        let [all_queries, all_keys] = [queries, keys].map(|lengths| lengths.iter().sum::<i64>() as usize);
        let shapes: [&[usize]; 4] = [&[all_queries, 4, 13], &[all_keys, 2, 13], &[all_keys, 2, 7], bias];
        let shapes = &shapes[..if bias.is_empty() { 3 } else { 4 }];
        let declare = |(name, shape): (&str, &&[usize])| graph.input(name, DType::F32, shape.iter().copied());
        let x = Vec::from_iter(["q", "k", "v", "bias"].into_iter().zip(shapes).map(declare));
        let [queries, keys] = [queries, keys].map(|lengths| graph.constant(Tensor::vector(lengths.to_vec())));
        graph.output("y", x[0].attention(x[1], x[2], queries, keys, x.get(3).copied(), options));
        let inputs = shapes.iter().map(|shape| noise.floats(shape)).collect();
        assert_agree(&gpu, &graph.finish().unwrap(), &[inputs], 2e-5, name);
    });
}

/// A device whose buffers may take no more than the `limit` together.
struct Scarce {
    device: Box<dyn Device>,
    buffers: Vec<(BufferId, u64)>,
    limit: Arc<AtomicU64>,
}

impl Device for Scarce {
    fn name(&self) -> &str {
        self.device.name()
    }

    fn target(&self) -> &Target {
        self.device.target()
    }

    fn alignment(&self) -> u64 {
        self.device.alignment()
    }

    fn allocate(&mut self, words: u64) -> Result<BufferId> {
        let held: u64 = self.buffers.iter().map(|(_, words)| words).sum();
        ensure!(held + words <= self.limit.load(Relaxed), OutOfMemory, "the device is full");
        self.device.allocate(words).inspect(|&buffer| self.buffers.push((buffer, words)))
    }

    fn free(&mut self, buffer: BufferId) {
        self.buffers.retain(|&(other, _)| other != buffer);
        self.device.free(buffer);
    }

    fn write(&mut self, to: Region, bytes: &[u8]) -> Result<()> {
        self.device.write(to, bytes)
    }

    fn copy(&mut self, from: Region, to: Region) -> Result<()> {
        self.device.copy(from, to)
    }

    fn submit(&mut self, batch: &Batch) -> Result<()> {
        self.device.submit(batch)
    }

    fn read(&mut self, from: Region, bytes: &mut [u8]) -> Result<()> {
        self.device.read(from, bytes)
    }

    fn load(&mut self, kernel: &Kernel) -> Result<KernelId> {
        self.device.load(kernel)
    }
}

pub fn a_step_that_does_not_fit_leaves_the_state_as_it_was(open: Open) {
    let limit = Arc::new(AtomicU64::new(u64::MAX));
    let device = Box::new(Scarce { device: open(), buffers: Vec::new(), limit: limit.clone() });
    let (gpu, watch) = Watch::over(device, GpuOptions { poison: true, ..GpuOptions::default() }, |_| {});
    let mut twins = Twins::new(&gpu, Layer::hybrid());
    // This sizes the values and the scratch memory, so that only the states are left to grow.
    twins.step(&[(0, 0, 128), (1, 0, 300)]);
    // More recurrent states than pages will be free.
    let crowd = Vec::from_iter((2..60).map(|slot| (slot, 0, 0)));
    twins.step(&crowd);
    twins.both(|executor| (2..60).for_each(|slot| assert_eq!(executor.truncate(slot, 0), 0)));
    twins.step(&[(1, 300, 1), (0, 128, 0)]);
    let (held, page) = (watch.held(), twins.device.footprint().page as u64 / 4);
    limit.store(held, Relaxed);
    // Forks of one token each take all the pages that there are.
    let fits = |&slot: &usize| {
        twins.device.fork(0, slot);
        let inputs = twins.inputs(&[(slot as i64, 128, 1)]);
        run(&mut *twins.device, &inputs).is_ok()
    };
    let next = (2..100).take_while(fits).last().unwrap() + 1;
    twins.both(|executor| executor.fork(0, next));
    let step = [(1, 301, 1), (next as i64, 128, 1)];

    // There is room for the first pool of a page, but not for the second.
    limit.store(held + page - 1, Relaxed);
    let inputs = twins.inputs(&step);
    let error = run(&mut *twins.device, &inputs).unwrap_err();
    let is_told = error.to_string().contains(&format!("the cache needs {} more bytes", 4 * page));
    assert!(error.kind() == ErrorKind::OutOfMemory && is_told, "{error}");
    assert_eq!(watch.held(), held);
    twins.step(&[(1, 301, 1)]);

    // Nothing can be held twice, but a bank can be added.
    limit.store(held + page * 3 / 2, Relaxed);
    twins.step(&[(1, 302, 1), step[1]]);
    assert!(watch.held() >= held + page);
}
