//! Every pass against the reference interpreter, on seeded random graphs.

mod layout;
mod raising;
mod weights;

use std::collections::HashMap;

use frit_base::Result;
use frit_ir::{DType, Dim, Function, Graph, Id, Interpreter, Node, Op, Tensor, Value, Weight, dims};
use frit_opt::weights::{fold_affine, fold_weights};
use frit_opt::{
    Plan, arrange, fold, fuse, fuse_attention, fuse_projections, lower, optimize, pack, prune, quantize, raise, share,
    simplify,
};
use frit_quant::Format;
use frit_testing::{Noise, assert_close, cases, random_graph};

const SEEDS: u64 = 120;

fn assert_same_results(before: &Function, after: &Function, runs: &[Vec<Tensor>], what: &str) {
    after.verify_fused().unwrap();
    assert_eq!(before.inputs(), after.inputs(), "{what}");
    let (mut first, mut second) = (Interpreter::default(), Interpreter::default());
    for inputs in runs {
        let (wanted, found) = (first.run(before, inputs).unwrap(), second.run(after, inputs).unwrap());
        assert_eq!(found.len(), wanted.len(), "{what}");
        found.iter().zip(&wanted).for_each(|(found, wanted)| assert_close(found, wanted, 2e-5, what));
    }
}

/// Builds a function of `f32` inputs, and checks that the passes for imported graphs keep its results where the
/// symbols `b` and `t` are 2 and 5. It gives the ops that are left, but for leaves, reshapes and sizes.
fn imported(shapes: &[Vec<Dim>], build: impl for<'g> Fn(&'g Graph, &[Value<'g>]) -> Value<'g>) -> (Function, String) {
    let (graph, mut noise) = (Graph::new(), Noise::new(3));
    let declare = |(index, shape)| graph.input(&format!("x{index}"), DType::F32, shape);
    graph.output("y", build(&graph, &shapes.iter().enumerate().map(declare).collect::<Vec<_>>()));
    let before = graph.finish().unwrap();

    let fold = |function: &Function| fold_weights(function, true);
    let passes = [simplify, fold, share, raise, arrange, fold, fold_affine, simplify, prune];
    let after = passes.iter().fold(before.clone(), |function, pass| pass(&function).unwrap());
    let size = |dim: &Dim| dim.evaluate(&|name| Some(if &**name == "b" { 2 } else { 5 })).unwrap() as usize;
    let inputs = shapes.iter().map(|shape| noise.floats(&shape.iter().map(size).collect::<Vec<_>>())).collect();
    assert_same_results(&before, &after, &[inputs], "the passes");

    let is_free = |node: &Node| node.inputs.is_empty() || matches!(node.op, Op::Reshape { .. });
    let works = after.nodes().iter().filter(|node| !is_free(node) && node.types[0].dtype != DType::I64);
    let ops = works.map(|node| node.op.label()).collect::<Vec<_>>().join(" ");
    (after, ops)
}

fn weight<'g>(graph: &'g Graph, seed: u64, shape: &[usize]) -> Value<'g> {
    graph.constant(Noise::new(seed).floats(shape))
}

/// Checks a pass on random graphs, and that it finds work in a good share of them.
fn check(pass: impl Fn(&Function) -> Result<Function>) {
    let mut changed = 0;
    for seed in 0..SEEDS {
        let (before, runs) = random_graph(seed);
        let after = pass(&before).unwrap();
        changed += u64::from(after != before);
        assert_same_results(&before, &after, &runs, &format!("seed {seed}"));
    }
    assert!(changed > SEEDS / 4, "the pass changed only {changed} graphs");
}

#[test]
fn each_pass_keeps_the_results() {
    for pass in [fold, simplify, share, prune, pack, optimize, raise, arrange, fold_affine] {
        check(pass);
    }
    check(|function| lower(function, &|_| false));
}

#[test]
fn fusion_keeps_the_results_of_inner_values_too() {
    check(|function| fuse_projections(&pack(&fold(function)?)?));
    check(|function| fuse(&optimize(function)?));
}

#[test]
fn attention_is_fused_with_its_cache() {
    for case in cases::all().iter().filter(|case| case.name.starts_with("cached attention F32")) {
        let fused = fuse_attention(&case.function).unwrap();
        assert!(fused.nodes().iter().any(|node| matches!(node.op, Op::CachedAttention { .. })));
        assert_same_results(&case.function, &fused, &case.runs, &case.name);
    }
}

#[test]
fn no_slot_is_written_while_its_value_is_needed() {
    let (mut slots, mut values) = (0, 0);
    for seed in 0..SEEDS {
        let function = fuse(&optimize(&random_graph(seed).0).unwrap()).unwrap();
        let plan = Plan::new(&function);
        // The values that each slot holds: one, and its reshapes.
        let mut held = HashMap::<usize, Vec<Id>>::new();
        let is_there =
            |held: &HashMap<usize, Vec<Id>>, id: Id| plan.slot(id).is_none_or(|slot| held[&slot].contains(&id));
        for (index, node) in function.nodes().iter().enumerate() {
            for (id, slot) in function.results(index).into_iter().filter_map(|id| Some((id, plan.slot(id)?))) {
                let contents = held.entry(slot).or_default();
                contents.retain(|_| Plan::is_alias(&function, index));
                contents.push(id);
                values += 1;
            }
            assert!(node.inputs.iter().all(|&id| is_there(&held, id)), "seed {seed}");
        }
        assert!(function.outputs.iter().all(|&(_, id)| is_there(&held, id)), "seed {seed}");
        slots += plan.slots();
    }
    assert!(slots < values * 9 / 10, "{slots} slots for {values} values");
}

#[test]
fn quantizing_keeps_a_tied_table_tied() {
    let graph = Graph::new();
    let table = graph.constant(Noise::new(0).floats(&[40, 64]));
    graph.output("logits", table.gather(0, graph.input("ids", DType::I64, dims!["n"])).linear(table));
    let function = quantize(&graph.finish().unwrap(), |_| Format::Q8_0).unwrap();
    let ops: Vec<&Op> = function.nodes().iter().map(|node| &node.op).collect();
    let [
        Op::Constant { value: Weight::Packed(table) },
        Op::Input { .. },
        Op::Gather { .. },
        Op::MatMul { int8: true, .. },
    ] = ops[..]
    else {
        panic!("{ops:?}");
    };
    assert_eq!(*table.format(), Format::Q8_0);
}

#[test]
fn recurrent_state_is_updated_in_place_unless_something_else_reads_it() {
    let case = cases::all().into_iter().find(|case| case.name == "recurrent state").unwrap();
    let fused = frit_opt::fuse_recurrent(&case.function).unwrap();
    let on_state: Vec<&str> =
        fused.nodes().iter().filter(|node| node.op.uses_state()).map(|node| node.op.name()).collect();
    assert_eq!(on_state, ["cached_delta_rule", "cached_delta_rule", "cached_conv", "load", "store", "load"]);
    assert_same_results(&case.function, &fused, &case.runs, &case.name);
}

#[test]
fn passes_keep_measured_sizes_and_what_loops_give() {
    let wanted = |case: &&cases::Case| case.name.contains("loop") || case.name.contains("measured");
    let all = cases::all();
    assert_eq!(all.iter().filter(wanted).count(), 5);
    for case in all.iter().filter(wanted) {
        for pass in [optimize, fuse, frit_opt::sink_constants] {
            assert_same_results(&case.function, &pass(&case.function).unwrap(), &case.runs, &case.name);
        }
    }
}

#[test]
fn folding_keeps_the_private_symbols_of_two_branches_apart() {
    let graph = Graph::new();
    let (n, known) = (graph.input("n", DType::I64, dims![]), graph.scalar(DType::Bool, 1.0));
    let sum = |n| {
        graph.branch(known, &[n], |v| vec![v[0].graph().iota(v[0].measure("len")).sum(0).squeeze(0)], |v| vec![v[0]])[0]
    };
    graph.output("y", sum(sum(n)));
    let before = graph.finish().unwrap();
    assert_same_results(&before, &fold(&before).unwrap(), &[vec![Tensor::scalar(4i64)]], "two branches");
}

#[test]
fn a_gradient_whose_forward_op_is_pruned_still_refuses_a_bad_index() {
    let graph = Graph::new();
    let (x, indices) = (graph.input("x", DType::F32, [2, 3]), graph.input("i", DType::I64, [2, 1]));
    graph.output("y", x.pick(indices).sum(0).grad(&[x])[0]);
    let inputs = [Tensor::new(&[2, 3], vec![0.0f32; 6]).unwrap(), Tensor::new(&[2, 1], vec![3i64, 0]).unwrap()];
    let error = Interpreter::default().run(&optimize(&graph.finish().unwrap()).unwrap(), &inputs).unwrap_err();
    assert!(error.to_string().contains("index 3"), "{error}");
}
