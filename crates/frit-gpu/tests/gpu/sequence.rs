//! Attention, recurrent ops and their cache beside the CPU, at sizes that reach every path of the kernels.

use frit_cpu::Cpu;
use frit_ir::{Attention, Backend, DType, Dim, Executor, Function, Graph, Segments, Storage, Tensor, Value};
use frit_testing::{Noise, assert_agree, assert_close};

use crate::suites::{Open, check_each, run, strict};

/// The slot, the past and the length of each segment.
pub type Step<'a> = &'a [(i64, i64, i64)];

const STORAGES: [Storage; 3] = [Storage::F32, Storage::F16, Storage::Q8];

/// A function of a step's segments, and of a tensor of each of some shapes for each token.
pub struct Layer {
    function: Function,
    shapes: Vec<Vec<usize>>,
}

impl Layer {
    fn new(shapes: &[&[usize]], build: impl for<'g> FnOnce(&[Value<'g>], Segments<'g>) -> Vec<Value<'g>>) -> Self {
        let graph = Graph::new();
        let [slots, past, lengths] = ["slots", "past", "lengths"].map(|name| graph.input(name, DType::I64, ["count"]));
        let declare = |(index, shape): (usize, &&[usize])| {
            let shape = [Dim::from("tokens")].into_iter().chain(shape.iter().map(|&size| size.into()));
            graph.input(&format!("x{index}"), DType::F32, shape)
        };
        let outputs = build(&Vec::from_iter(shapes.iter().enumerate().map(declare)), Segments { slots, past, lengths });
        outputs.into_iter().enumerate().for_each(|(index, value)| graph.output(&format!("y{index}"), value));
        Self { function: graph.finish().unwrap(), shapes: shapes.iter().map(|shape| shape.to_vec()).collect() }
    }

    /// Queries are multiplied by `gain`, which the scale undoes.
    pub fn attention(
        [heads, groups, width, out]: [usize; 4],
        storage: Storage,
        window: Option<usize>,
        gain: f32,
    ) -> Self {
        let mut layer = Self::new(&[&[heads, width], &[groups, width], &[groups, out]], |x, segments| {
            let options = Attention::causal(8.0 / (width as f32).sqrt() / gain).window(window);
            vec![x[0].graph().cache("cache", groups, width, out).attend(x[0] * gain, x[1], x[2], segments, options)]
        });
        layer.function.set_cache_storage(storage);
        layer
    }

    /// A delta rule and a convolution.
    pub fn recurrent([heads, groups, height, width]: [usize; 4], taps: usize) -> Self {
        Self::new(&[&[groups, height], &[groups, height], &[heads, width], &[heads], &[heads]], |x, segments| {
            let (keys, gates) = (x[1] * (height as f32).sqrt().recip(), [(x[3] + 3.0).sigmoid(), x[4].sigmoid()]);
            let weights = x[0].graph().constant(Noise::new(1).floats(&[taps, heads * width]));
            vec![
                x[0].delta_rule("memory", keys, x[2], gates[0], gates[1], false, segments),
                x[2].reshape([-1, (heads * width) as i64]).causal_conv("window", weights, segments),
            ]
        })
    }

    /// A convolution, whose state moves on before attention asks for pages.
    pub fn hybrid() -> Self {
        let mut layer = Self::new(&[&[8]], |x, segments| {
            let weights = x[0].graph().constant(Noise::new(1).floats(&[3, 8]));
            let x = x[0].causal_conv("window", weights, segments).reshape([-1, 1, 8]);
            vec![x.graph().cache("cache", 1, 8, 8).attend(x, x, x, segments, Attention::causal(0.3))]
        });
        layer.function.set_cache_storage(Storage::F32);
        layer
    }

    fn inputs(&self, noise: &mut Noise, step: Step<'_>) -> Vec<Tensor> {
        let (slots, past, lengths): (Vec<i64>, Vec<i64>, Vec<i64>) = step.iter().copied().collect();
        let tokens = [lengths.iter().sum::<i64>() as usize];
        let rows = self.shapes.iter().map(|shape| noise.floats(&[&tokens, &shape[..]].concat()));
        [slots, past, lengths].map(Tensor::vector).into_iter().chain(rows).collect()
    }
}

/// One layer on the device and on the CPU.
pub struct Twins {
    layer: Layer,
    pub device: Box<dyn Executor>,
    pub cpu: Box<dyn Executor>,
    noise: Noise,
}

impl Twins {
    pub fn new(gpu: &dyn Backend, layer: Layer) -> Self {
        let [device, cpu] = [gpu, &Cpu::new(Some(1)).unwrap()].map(|backend| backend.compile(&layer.function).unwrap());
        Self { layer, device, cpu, noise: Noise::new(5) }
    }

    pub fn inputs(&mut self, step: Step<'_>) -> Vec<Tensor> {
        self.layer.inputs(&mut self.noise, step)
    }

    /// Runs both, and asserts that they agree.
    #[track_caller]
    pub fn step(&mut self, step: Step<'_>) {
        let inputs = self.inputs(step);
        self.both(|executor| run(executor, &inputs).unwrap());
        for index in 0..self.layer.function.outputs.len() {
            let [found, wanted] = self.both(|executor| executor.output(index).to_tensor().unwrap());
            assert_close(&found, &wanted, 2e-5, &format!("output {index} of {step:?}"));
        }
    }

    pub fn both<T>(&mut self, work: impl Fn(&mut dyn Executor) -> T) -> [T; 2] {
        [work(&mut *self.device), work(&mut *self.cpu)]
    }

    /// The memory in use, as so many pages or recurrent states.
    fn used(&self) -> usize {
        let footprint = self.device.footprint();
        footprint.used / footprint.of(1)
    }
}

/// A narrow layer with each kind of state.
pub fn small_layers() -> impl Iterator<Item = (String, Layer)> {
    let attention = |storage| (format!("{storage:?}"), Layer::attention([4, 2, 13, 7], storage, None, 1.0));
    STORAGES.map(attention).into_iter().chain([("recurrent".into(), Layer::recurrent([2, 1, 5, 9], 4))])
}

pub fn forks_share_memory_until_they_write(open: Open) {
    let (gpu, _) = strict(open, |_| {});
    check_each(small_layers(), |layer| {
        let mut twins = Twins::new(&gpu, layer);
        let is_paged = twins.device.footprint().page > 0;
        twins.step(&[(0, 0, 70)]);
        twins.both(|executor| [1, 2, 0].map(|to| executor.fork(0, to)));
        assert_eq!(twins.used(), if is_paged { 2 } else { 1 });
        twins.step(&[(1, 70, 3), (0, 70, 1)]);
        assert_eq!(twins.used(), if is_paged { 4 } else { 3 });
        twins.step(&[(2, 70, 1), (0, 71, 1), (1, 73, 60)]);

        let kept = if is_paged { 30 } else { 0 };
        assert_eq!(twins.both(|executor| executor.truncate(1, 30)), [kept; 2]);
        twins.step(&[(1, kept as i64, 2)]);
        twins.step(&[(0, 72, 1), (2, 71, 1)]);
        twins.both(|executor| [0, 1, 2].map(|slot| executor.truncate(slot, 0)));
        assert_eq!(twins.device.footprint().used, 0);
    });
}

pub fn saved_states_pass_between_the_device_and_the_cpu(open: Open) {
    let (gpu, _) = strict(open, |_| {});
    check_each(small_layers(), |layer| {
        let mut twins = Twins::new(&gpu, layer);
        twins.step(&[(0, 0, 60), (3, 0, 5)]);
        twins.step(&[(0, 60, 80)]);
        for state in 0..2 {
            let [of_device, of_cpu] = twins.both(|executor| executor.save(state, 0).unwrap());
            // Only the delta rule's memory is computed rather than copied.
            assert!(
                of_device == of_cpu || twins.layer.function.states[state].name == "memory",
                "state {state} differs"
            );
            twins.device.restore(state, 1, 140, &of_cpu).unwrap();
            twins.cpu.restore(state, 1, 140, &of_device).unwrap();
            assert!(twins.device.save(state, 1).unwrap() == of_cpu, "state {state} changed on the device");

            let [found, wanted] = twins.both(|executor| executor.save(state, 9).unwrap());
            assert_eq!(found, wanted, "an empty slot");
            assert!(twins.device.restore(state, 2, 140, &of_cpu[1..]).is_err());
        }
        twins.step(&[(1, 140, 1), (3, 5, 2), (0, 140, 1)]);
    });
}

pub fn caches_round_as_the_cpu_does(open: Open) {
    let (gpu, _) = strict(open, |_| {});
    check_each(STORAGES.map(|storage| (format!("{storage:?}"), storage)), |storage| {
        let mut twins = Twins::new(&gpu, Layer::attention([4, 2, 13, 7], storage, None, 1.0));
        let mut inputs = twins.inputs(&[(0, 0, 200)]);
        // Keys from far below the least f16 to near the largest, and values whose int8 scale is a tie.
        let keys = inputs[4].to_f64().into_iter().enumerate().map(|(at, key)| key * (at as f64 / 130.0 - 26.0).exp2());
        inputs[4] = Tensor::from_f64(DType::F32, &[200, 2, 13], keys);
        let values =
            (0..2800).map(|at| (2049 + at / 7 * 2) as f64 / 2048.0 * [127.0, 0.5, -1.5, 63.5, 0.0, 9.0, 2.5][at % 7]);
        inputs[5] = Tensor::from_f64(DType::F32, &[200, 2, 7], values);
        twins.both(|executor| run(executor, &inputs).unwrap());
        for state in 0..2 {
            let [found, wanted] = twins.both(|executor| executor.save(state, 0).unwrap());
            assert_eq!(found.iter().zip(&wanted).position(|(a, b)| a != b), None, "a byte of state {state}");
        }
    });
}

pub fn long_contexts_are_split(open: Open) {
    let (gpu, watch) = strict(open, |target| target.multiprocessors = 16);
    check_each([None, Some(300)].map(|window| (format!("window {window:?}"), window)), |window| {
        let mut twins = Twins::new(&gpu, Layer::attention([4, 2, 13, 7], Storage::F16, window, 1.0));
        let filler = twins.inputs(&[(0, 0, 1100)]);
        run(&mut *twins.cpu, &filler).unwrap();
        (0..2).for_each(|state| twins.device.restore(state, 0, 1100, &twins.cpu.save(state, 0).unwrap()).unwrap());
        twins.step(&[(0, 1100, 5), (1, 0, 2)]);
        let batches = [0, 1, 2].map(|done| {
            twins.step(&[(1, 2 + done, 1), (0, 1105 + done, 1)]);
            watch.take().batch
        });
        assert_eq!(batches[1], batches[2], "a decoded token changes the launches");
    });
}

pub fn a_context_outlasts_the_loops_of_software_vulkan(open: Open) {
    let (gpu, _) = strict(open, |target| target.multiprocessors = 0);
    let mut twins = Twins::new(&gpu, Layer::attention([4, 2, 13, 7], Storage::F32, None, 1.0));
    let tokens = 200_000;
    for (state, width) in [13, 7].into_iter().enumerate() {
        // Later numbers are larger, so that a thread that stops early is far off.
        let numbers = (0..tokens * 2 * width).map(|at| (at % 11 * (at / width)) as f32 / (20 * tokens) as f32);
        let saved: Vec<u8> = numbers.flat_map(f32::to_le_bytes).collect();
        twins.both(|executor| executor.restore(state, 0, tokens, &saved).unwrap());
    }
    twins.step(&[(0, tokens as i64, 1)]);
}

pub fn wide_heads_agree_with_the_cpu(open: Open) {
    let (gpu, _) = strict(open, |_| {});
    let layers = [
        ("256 wide", Layer::attention([4, 1, 256, 256], Storage::F16, None, 1.0)),
        ("queries beyond f16", Layer::attention([3, 1, 72, 40], Storage::F16, Some(20), 1e7)),
        ("odd and wider than a block", Layer::attention([1, 1, 577, 515], Storage::Q8, None, 1.0)),
        ("memory of 128 by 128", Layer::recurrent([2, 1, 128, 128], 4)),
        ("memory of 70 by 3 and a long window", Layer::recurrent([2, 2, 70, 3], 20)),
    ];
    check_each(layers.map(|(name, layer)| (name.into(), layer)), |layer| {
        let mut twins = Twins::new(&gpu, layer);
        twins.step(&[(0, 0, 41)]);
        twins.step(&[(1, 0, 2), (0, 41, 1)]);
    });
}

pub fn a_long_prompt_passes_through_a_recurrent_state(open: Open) {
    let mut twins = Twins::new(&strict(open, |_| {}).0, Layer::recurrent([2, 1, 5, 9], 4));
    twins.step(&[(0, 0, 4100), (1, 0, 3)]);
    twins.step(&[(0, 4100, 1), (1, 3, 1)]);
}

pub fn the_delta_rule_makes_do_with_six_buffers(open: Open) {
    let mut twins = Twins::new(&strict(open, |target| target.buffers = 6).0, Layer::recurrent([2, 1, 5, 9], 4));
    twins.step(&[(0, 0, 70), (1, 0, 0)]);
    twins.step(&[(1, 0, 2), (0, 70, 1)]);
}

pub fn a_nan_spoils_only_the_queries_that_see_it(open: Open) {
    let (graph, noise) = (Graph::new(), &mut Noise::new(2));
    let [q, k, v] = [("q", 6), ("k", 4), ("v", 4)].map(|(name, len)| graph.input(name, DType::F32, [len, 1, 2]));
    let [queries, keys] = [6i64, 4].map(|len| graph.constant(Tensor::vector(vec![len])));
    graph.output("y", q.attention(k, v, queries, keys, None, Attention::causal(1.0)));
    let keys = Tensor::new(&[4, 1, 2], vec![0.5, 1.0, -1.0, 0.0, 2.0, f32::NAN, 1.0, 1.0]).unwrap();
    let inputs = vec![noise.floats(&[6, 1, 2]), keys, noise.floats(&[4, 1, 2])];
    assert_agree(&strict(open, |_| {}).0, &graph.finish().unwrap(), &[inputs], 2e-5, "a NaN in the third key");
}
