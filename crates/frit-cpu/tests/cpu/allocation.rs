use frit_base::Progress;
use frit_cpu::Cpu;
use frit_ir::{Backend, DType, Executor, Function, Graph, Tensor, View};
use frit_quant::Format;
use frit_testing::Counting;
use frit_testing::models::Llama;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

fn tiny_decoder() -> Function {
    let folder = tempfile::tempdir().unwrap();
    Llama::default().write_checkpoint(folder.path());
    let package = frit_import::import(folder.path(), &Progress::default()).unwrap();
    package.function("step").unwrap().bind(&package.weights).unwrap()
}

/// Decodes one token, and returns how often this thread allocated.
fn decode(executor: &mut dyn Executor, position: i64) -> usize {
    let values = [[position % 50], [position], [0], [position], [1], [0]];
    let (inputs, before) = (values.each_ref().map(|values| View::new(&[1], values)), Counting::so_far());
    executor.run(&inputs).unwrap();
    Counting::so_far() - before
}

#[test]
fn decoding_a_token_allocates_nothing_but_the_cache() {
    let float = tiny_decoder();
    for function in [frit_opt::quantize(&float, |_| Format::Q4_K).unwrap(), float] {
        // With one thread every task is counted; with two, the pool is.
        for threads in [1, 2] {
            let mut executor = Cpu::new(Some(threads)).unwrap().compile(&function).unwrap();
            let growing: Vec<i64> = (0..300).filter(|&position| decode(&mut *executor, position) > 0).collect();
            assert_eq!(growing, [0, 64, 128, 192, 256], "only a new page may allocate");
            executor.truncate(0, 0);
            assert_eq!((0..300).map(|position| decode(&mut *executor, position)).sum::<usize>(), 0);
        }
    }
}

#[test]
fn a_decoder_layer_compiles_to_four_projections_and_one_attention() {
    let function = frit_opt::fuse(&frit_opt::optimize(&tiny_decoder()).unwrap()).unwrap();
    let in_layer = |node: &&frit_ir::Node| node.scope.as_ref().is_some_and(|scope| scope.starts_with("layer0"));
    let describe = |node: &frit_ir::Node| match &node.op {
        frit_ir::Op::Constant { .. } | frit_ir::Op::Reshape { .. } => None,
        frit_ir::Op::Project { norm, members, gated, .. } => {
            let parts = [("norm ", norm.is_some()), ("gated ", *gated), ("residual ", members[0].residual)];
            Some(format!(
                "{}x{}",
                parts.iter().filter(|part| part.1).map(|part| part.0).collect::<String>(),
                members.len()
            ))
        }
        op => Some(op.name().to_owned()),
    };
    let steps: Vec<String> = function.nodes().iter().filter(in_layer).filter_map(describe).collect();
    assert_eq!(
        steps,
        [
            "norm x3",
            "rope",
            "rope",
            "append",
            "append",
            "cached_attention",
            "residual x1",
            "norm gated x2",
            "residual x1"
        ]
    );
}

#[test]
fn general_kernels_and_loops_allocate_nothing_once_they_have_run() {
    let names = ["loop", "measured", "formulas", "integer products", "selects", "long axes", "indexing", "extreme"];
    let cases = frit_testing::cases::all();
    for name in names {
        let case = cases.iter().find(|case| case.name.contains(name)).unwrap();
        let mut executor = Cpu::new(Some(1)).unwrap().compile(&case.function).unwrap();
        let runs: Vec<Vec<View<'_>>> = case.runs.iter().map(|run| run.iter().map(Tensor::view).collect()).collect();
        runs.iter().for_each(|inputs| executor.run(inputs).unwrap());
        let before = Counting::so_far();
        runs.iter().for_each(|inputs| executor.run(inputs).unwrap());
        assert_eq!(Counting::so_far(), before, "{}", case.name);
    }
}

#[test]
fn elementwise_ops_share_a_step_unless_that_would_repeat_work() {
    let graph = Graph::new();
    let (x, scale) = (graph.input("x", DType::F32, [4, 8]), graph.input("scale", DType::F32, [8]));
    let shifted = x * scale.exp() + 1.0;
    graph.output("y", shifted * shifted.tanh());
    let function = frit_opt::fuse(&graph.finish().unwrap()).unwrap();
    let steps = function.nodes().iter().filter(|node| !node.op.is_leaf()).map(|node| node.op.label());
    assert_eq!(steps.collect::<Vec<_>>(), ["exp", "elementwise"]);
}
