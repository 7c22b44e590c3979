//! What can be checked with no device: which kernels there are, and what is allocated and sent.

use frit_base::checksum::{self, Checked};
use frit_base::{Bytes, ErrorKind};
use frit_gpu::GpuOptions;
use frit_ir::{Backend, DType, Graph, Op, Tensor, dims};
use frit_quant::{Format, Packed};
use frit_testing::models::Llama;
use frit_testing::{Counting, Noise};

use crate::suites::{self, check_each, decode, decoder, decoders, op_cases, partly_double, run};
use crate::watch::{Blank, Watch, blank};

#[global_allocator]
static ALLOCATOR: Counting = Counting;

fn on_device_only() -> GpuOptions {
    GpuOptions { host_fallback: false, ..GpuOptions::default() }
}

#[test]
fn every_op_case_has_kernels_for_the_smallest_device() {
    check_each(op_cases(), |case| {
        let is_roomy = case.function.nodes().iter().any(|node| matches!(node.op, Op::DeltaRule { .. }));
        let (gpu, watch) = Watch::over(blank(), on_device_only(), |it| it.buffers = if is_roomy { 8 } else { 6 });
        let mut executor = gpu.compile(&case.function).unwrap_or_else(|error| panic!("{}: {error}", case.name));
        for inputs in &case.runs {
            let (outcome, counts) = (run(&mut *executor, inputs), watch.take());
            // A size that is read back is zero here, which the function may refuse.
            let is_excused = |kind| kind == ErrorKind::Input && counts.words_read > 0;
            outcome.unwrap_or_else(|error| assert!(is_excused(error.kind()), "{}: {error}", case.name));
        }
        drop((executor, gpu));
        assert_eq!(watch.held(), 0, "{}: a buffer was never freed", case.name);
    });
}

#[test]
fn decoders_need_no_64_bit_types() {
    let (gpu, _) = Watch::over(blank(), GpuOptions::default(), |it| (it.has_int64, it.has_float64) = (false, false));
    check_each(decoders(), |function| {
        let host_ops = gpu.compile(&function).unwrap().host_ops();
        assert!(host_ops.is_empty(), "{host_ops:?}");
    });
}

#[test]
fn a_token_is_one_upload_and_one_batch() {
    suites::a_token_is_one_upload_and_one_batch(blank);
}

#[test]
fn decoding_a_token_allocates_nothing_once_the_cache_has_grown() {
    let (gpu, watch) = Watch::over(blank(), on_device_only(), |_| {});
    check_each(decoders(), |function| {
        let mut executor = gpu.compile(&function).unwrap();
        executor.narrow(0, Some(40));
        let mut allocations = || {
            executor.truncate(0, 0);
            let before = Counting::so_far();
            (0..140).for_each(|position| decode(&mut *executor, position));
            (Counting::so_far() - before, watch.take().allocations)
        };
        assert_ne!(allocations(), (0, 0));
        assert_eq!(allocations(), (0, 0), "on the host, and on the device");
    });
}

#[test]
fn a_prompt_makes_room_for_its_reply_and_the_cache_then_grows_rarely() {
    let (gpu, watch) = Watch::over(blank(), on_device_only(), |_| {});
    let mut executor = gpu.compile(&decoder(None)).unwrap();
    // The second prompt would fit in what the first has left.
    for (past, len) in [(0i64, 10), (10, 1000)] {
        let lists = [vec![0; len as usize], (past..past + len).collect(), vec![0], vec![past], vec![len], vec![0]];
        run(&mut *executor, &lists.map(Tensor::vector)).unwrap();
    }
    watch.take();
    let moves = |&position: &i64| {
        decode(&mut *executor, position);
        watch.take().copies > 0
    };
    let moved = Vec::from_iter((1010..8000).filter(moves));
    assert!(moved.len() <= 4 && moved[0] > 1010 + 1024, "{moved:?}");
}

#[test]
fn ops_without_a_kernel_are_listed_or_refused_together() {
    let compile = |options| Watch::over(blank(), options, |it| it.has_float64 = false).0.compile(&partly_double());
    let listed = compile(GpuOptions::default()).unwrap().host_ops();
    assert_eq!(listed, ["cast of f32", "cast of f64", "mul of f64"]);
    let error = compile(on_device_only()).err().unwrap();
    assert!(error.kind() == ErrorKind::Unsupported && error.to_string().ends_with(&listed.join(", ")), "{error}");
}

#[test]
fn executors_share_a_weight_until_the_last_is_dropped() {
    let ((gpu, watch), graph) = (Watch::over(blank(), on_device_only(), |_| {}), Graph::new());
    let weight = Noise::new(0).packed(&[64, 256], Format::Q4_K);
    let words = weight.size() as u64 / 4;
    graph.output("y", graph.constant(weight).gather(0, graph.input("ids", DType::I64, ["n"])));
    let function = graph.finish().unwrap();
    let first = gpu.compile(&function).unwrap();
    assert!(watch.take().writes > 0 && watch.held() >= words);
    let mut second = gpu.compile(&function).unwrap();
    drop(first);
    second.replace(&function).unwrap();
    assert!(watch.take().writes == 0 && watch.held() >= words);
    drop(second);
    assert_eq!(watch.held(), 0);
}

#[test]
fn a_full_device_is_an_error_that_leaks_nothing() {
    let function = decoder(None);
    let inputs = [0i64, 0, 0, 0, 1, 0].map(|value| Tensor::vector(vec![value]));
    let fits = |buffers| {
        let (gpu, watch) = Watch::over(Box::new(Blank(buffers)), on_device_only(), |_| {});
        let outcome = gpu.compile(&function).and_then(|mut executor| run(&mut *executor, &inputs));
        drop(gpu);
        assert_eq!(watch.held(), 0, "with room for {buffers} buffers");
        outcome.map_err(|error| assert_eq!(error.kind(), ErrorKind::OutOfMemory, "{error}")).is_ok()
    };
    assert!((0..200).find(|&buffers| fits(buffers)).is_some_and(|buffers| buffers > 10));
}

#[test]
fn a_value_of_more_than_4_gib_is_reached_whole() {
    let options = GpuOptions { optimize: false, ..on_device_only() };
    let ((gpu, watch), graph) = (Watch::over(blank(), options, |it| it.binding_words = 1 << 40), Graph::new());
    let rows = graph.input("x", DType::F32, [1024]).broadcast(dims![3 << 19, 1024]);
    graph.output("y", rows.softmax().slice(0, (3 << 19) - 1, 1));
    run(&mut *gpu.compile(&graph.finish().unwrap()).unwrap(), &[Noise::new(0).floats(&[1024])]).unwrap();
    assert_eq!(watch.take().widest, 3 << 29);
}

#[test]
fn a_trace_has_a_span_for_each_step() {
    let mut executor = Watch::over(blank(), on_device_only(), |_| {}).0.compile(&decoder(None)).unwrap();
    assert!(executor.trace(true).is_empty());
    decode(&mut *executor, 0);
    let attentions = executor.trace(false).iter().filter(|span| span.kind == "attention").count();
    assert_eq!(attentions, Llama::default().layers);
}

#[test]
fn a_damaged_weight_is_never_uploaded() {
    let ((gpu, watch), graph) = (Watch::over(blank(), on_device_only(), |_| {}), Graph::new());
    let bytes = Checked::new(Bytes::new(vec![1u8; 16 * 18]), &[checksum::sum(&[0; 16 * 18])], "table".into()).unwrap();
    let table = Packed::from_checked_panels(&[16, 32], Format::Q4_0, bytes).unwrap();
    graph.output("y", graph.constant(table).gather(0, graph.input("ids", DType::I64, ["n"])));
    let error = gpu.compile(&graph.finish().unwrap()).err().unwrap();
    assert_eq!((error.kind(), watch.take().writes, watch.held()), (ErrorKind::Format, 0, 0), "{error}");
}
