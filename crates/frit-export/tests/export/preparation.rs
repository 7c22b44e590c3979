//! A prepared function means what its source does.

use std::path::Path;

use frit_base::Progress;
use frit_export::{Interface, Program};
use frit_ir::{DType, Function, Graph, Interpreter, Op, Storage, Tensor, dims};
use frit_package::Entry;
use frit_testing::models::{Bert, Llama, SmolVlm, Variant, Whisper};
use frit_testing::{Noise, assert_close, cases};

/// The main entry of a checkpoint, and its functions.
fn open(write: impl FnOnce(&Path)) -> (Entry, Vec<Function>) {
    let folder = tempfile::tempdir().unwrap();
    write(folder.path());
    let package = frit_import::import(folder.path(), &Progress::default()).unwrap();
    let entry = package.main_entry().unwrap().clone();
    let bound = |name| {
        let mut function = package.function(name).unwrap().bind(&package.weights).unwrap();
        function.set_cache_storage(Storage::F32);
        function
    };
    (entry.clone(), entry.functions().into_iter().map(bound).collect())
}

fn sizes(dims: &[(&str, usize)]) -> Vec<(String, usize)> {
    dims.iter().map(|&(symbol, size)| (symbol.into(), size)).collect()
}

fn ints(values: impl IntoIterator<Item = i64>) -> Tensor {
    Tensor::vector(values.into_iter().collect())
}

fn run(function: &Function, inputs: &[Tensor]) -> Vec<Tensor> {
    Interpreter::default().run(function, inputs).unwrap()
}

fn rows(tensor: &Tensor, skipped: usize, shape: &[usize]) -> Tensor {
    let values = tensor.to_f64().into_iter().skip(skipped * shape[shape.len() - 1]).take(shape.iter().product());
    Tensor::from_f64(DType::F32, shape, values)
}

/// The inputs of one step that reads all of `ids`.
fn step(ids: &[i64]) -> Vec<Tensor> {
    let len = ids.len() as i64;
    vec![ints(ids.to_vec()), ints(0..len), ints([0]), ints([0]), ints([len]), ints(0..len)]
}

/// Feeds `ids` in pieces of the cases' sizes, and compares each piece's first output with its rows of `wanted`.
fn assert_steps(program: &Program, ids: &[i64], given: &[Tensor], wanted: &Tensor) {
    let zeros = |(_, ty): (_, frit_ir::Type)| {
        Tensor::from_f64(ty.dtype, &ty.sizes().unwrap(), vec![0.0; ty.count().as_size().unwrap()])
    };
    let mut state = Vec::from_iter(program.function.inputs().into_iter().skip(2 + given.len()).map(zeros));
    let (mut past, for_all) = (0, program.lowered(&|_| false).unwrap());
    for case in program.cases.iter().cycle().take(3) {
        let len = case["tokens"];
        let own = [Tensor::new(&[1, len], ids[past..][..len].to_vec()).unwrap(), ints([past as i64])];
        let inputs = [&own[..], given, &state].concat();
        let mut outputs = run(&program.fixed(case, &|_| false).unwrap(), &inputs);
        for found in [&outputs[0], &run(&for_all, &inputs)[0]] {
            assert_close(found, &rows(wanted, past, &[1, len, wanted.shape()[1]]), 1e-5, "a step");
        }
        (state, past) = (outputs.split_off(1), past + len);
    }
}

#[test]
fn op_cases_keep_their_results_in_primitives() {
    fn rounds(function: &Function) -> bool {
        function.nodes().iter().any(|node| {
            matches!(node.op, Op::MatMul { int8: true, .. } | Op::RoutedMatMul { int8: true })
                || node.op.bodies().into_iter().any(rounds)
        })
    }
    for case in cases::common().iter().filter(|case| case.function.states.is_empty() && !rounds(&case.function)) {
        for inputs in case.runs.iter().filter(|inputs| inputs.iter().all(|input| !input.bytes().is_empty())) {
            let declared = case.function.inputs();
            let axes = declared.iter().zip(inputs).flat_map(|((_, ty), tensor)| ty.shape.iter().zip(tensor.shape()));
            let dims = Vec::from_iter(axes.filter_map(|(dim, &size)| Some((dim.as_symbol()?.to_string(), size))));
            let lowered = Program::new(&case.function, Interface::Plain, &dims, None)
                .and_then(|program| program.fixed(&program.cases[0], &|_| false))
                .unwrap_or_else(|cause| panic!("{}: {cause}", case.name));
            assert!(lowered.nodes().iter().all(|node| !node.op.is_composite()), "{}", case.name);
            for (found, wanted) in run(&lowered, inputs).iter().zip(run(&case.function, inputs)) {
                let tolerance = if wanted.dtype().size() == 2 { 1e-2 } else { 2e-5 };
                assert_close(found, &wanted, tolerance, &case.name);
            }
        }
    }
}

#[test]
fn each_family_goes_on_from_the_state_that_it_gave() {
    let ids = Vec::from_iter((0..41).map(|at| at * 7 % 250));
    let llama = open(|folder| Llama::default().write_checkpoint(folder));
    let variants = Variant::ALL.map(|variant| open(|folder| variant.write_checkpoint(folder)));
    for (_, functions) in variants.into_iter().chain([llama]) {
        let dims = sizes(&[("tokens", 20), ("tokens", 1)]);
        let program = Program::new(&functions[0], Interface::Decoder(400), &dims, Some(41)).unwrap();
        assert_steps(&program, &ids, &[], &run(&functions[0], &step(&ids))[0]);
    }
}

#[test]
fn a_token_or_a_place_out_of_range_gives_nan() {
    let (_, functions) = open(|folder| Llama { layers: 1, ..Llama::default() }.write_checkpoint(folder));
    let dims = sizes(&[("tokens", 2), ("wanted", 1)]);
    let program = Program::new(&functions[0], Interface::Decoder(400), &dims, Some(4)).unwrap();
    let shape = program.function.inputs()[2].1.sizes().unwrap();
    let (used, spoilt) =
        (Noise::new(0).floats(&shape), Tensor::from_f64(DType::F32, &shape, vec![f64::NAN; shape.iter().product()]));
    for (past, cache, is_valid) in [(0, &spoilt, true), (2, &used, true), (3, &used, false), (-1, &used, false)] {
        let inputs = [Tensor::new(&[1, 2], vec![5i64, 6]).unwrap(), ints([past]), cache.clone(), cache.clone()];
        let logits = &run(&program.function, &inputs)[0];
        assert_eq!(logits.shape(), [1, 1, Llama::VOCAB]);
        assert!(logits.to_f64().iter().all(|logit| logit.is_nan() != is_valid), "past {past}");
    }
}

#[test]
fn image_rows_are_inputs_only_if_they_have_a_size() {
    let (_, functions) = open(SmolVlm::write_checkpoint);
    let names = |dims| {
        let program = Program::new(&functions[0], Interface::Decoder(400), &sizes(dims), None).unwrap();
        Vec::from_iter(program.function.inputs()[..4].iter().map(|(name, _)| name.to_string()))
    };
    assert_eq!(names(&[]), ["input_ids", "past", "layer0.keys", "layer0.values"]);
    assert_eq!(names(&[("given", 1)]), ["input_ids", "past", "places", "given"]);
}

#[test]
fn a_writer_takes_what_its_listener_gives() {
    let (_, functions) = open(|folder| Whisper::default().write_checkpoint(folder));
    let [encoder, decoder] = &functions[..] else { panic!("two functions") };
    let sound = [Noise::new(0).floats(&encoder.inputs()[0].1.sizes().unwrap())];
    let (audio, ids) = (run(encoder, &sound).remove(0), [3, 9, 27, 81, 4, 16, 64]);
    let heard = vec![audio.clone(), ints([1]), ints([0]), ints([audio.shape()[0] as i64]), ints([7])];
    let wanted = run(decoder, &[step(&ids), heard].concat());

    let listener = Program::new(encoder, Interface::Listener(decoder), &[], None).unwrap();
    let dims = sizes(&[("tokens", 3), ("tokens", 1)]);
    let writer = Program::new(decoder, Interface::Writer(encoder, 8), &dims, None).unwrap();
    let names = listener.function.outputs.iter().map(|(name, _)| name);
    assert!(names.zip(&writer.function.inputs()[2..]).all(|(given, (taken, _))| given == taken));
    assert_steps(&writer, &ids, &run(&listener.function, &sound), &wanted[0]);
}

#[test]
fn padding_changes_nothing_of_a_text() {
    for model in [Bert::Embedder, Bert::Reranker] {
        let (entry, functions) = open(|folder| model.write_checkpoint(folder));
        let dims = sizes(&[("batch", 2), ("tokens", 4), ("tokens", 9)]);
        let program = Program::new(&functions[0], Interface::Encoder(entry.reading().unwrap()), &dims, None).unwrap();
        let flat = [vec![5, 6, 7, 8, 9, 10], vec![0, 1, 0, 0, 1, 1], vec![0, 1, 0, 1, 2, 3], vec![0, 0, 1, 1, 1, 1]];
        let wanted = run(&functions[0], &[&flat.map(ints)[..], &[ints([2, 4]), ints([0, 0])]].concat());

        let padded = |mask| {
            [[5i64, 6, 3, 3, 7, 8, 9, 10], mask, [0, 1, 0, 0, 0, 0, 1, 1]]
                .map(|all| Tensor::new(&[2, 4], all.to_vec()).unwrap())
        };
        for function in [program.fixed(&program.cases[0], &|_| false).unwrap(), program.lowered(&|_| false).unwrap()] {
            assert_close(&run(&function, &padded([1, 1, 0, 0, 1, 1, 1, 1]))[0], &wanted[0], 1e-5, "texts");
            assert!(run(&function, &padded([0, 0, 1, 1, 1, 1, 1, 1]))[0].to_f64()[0].is_nan());
        }
    }
}

#[test]
fn a_loop_of_known_length_stacks_into_a_known_size() {
    let graph = Graph::new();
    let (x, first) = (graph.input("x", DType::F32, dims!["steps", 2]), graph.size(0));
    let results = graph.scan(first.less(x.dim(0)), &[first, x.gather(0, first), x], "trips", 1, |given| {
        let (next, sum) = (given[0] + 1, given[1] + given[2].gather(0, given[0]));
        vec![next.less(given[2].dim(0)), next, sum, sum * 2.0]
    });
    graph.output("sums", results[2]);
    graph.output("last", results[1]);
    let (function, x) = (graph.finish().unwrap(), [Noise::new(0).floats(&[5, 2])]);
    let program = Program::new(&function, Interface::Plain, &sizes(&[("steps", 5)]), None).unwrap();
    let fixed = program.fixed(&program.cases[0], &|_| false).unwrap();
    assert!(fixed.given_symbols().is_empty());
    assert_eq!(run(&fixed, &x), run(&function, &x));
}

#[test]
fn sizes_that_are_missing_unknown_or_unfit_are_named() {
    let graph = Graph::new();
    graph.output("y", graph.input("x", DType::F32, ["rows", "columns"]).slice(1, 0, 3));
    let refusal = |dims| {
        let program = Program::new(&graph.finish().unwrap(), Interface::Plain, &sizes(dims), None);
        let fixed = program.and_then(|it| it.cases.iter().try_for_each(|case| it.fixed(case, &|_| false).map(drop)));
        fixed.unwrap_err().to_string()
    };
    assert!(refusal(&[]).contains("give --dim columns=N --dim rows=N"));
    assert!(refusal(&[("row", 1)]).contains("did you mean 'rows'"));
    assert!(refusal(&[("rows", 0)]).contains("'rows' is 0"));
    assert!(refusal(&[("rows", 1), ("columns", 3), ("columns", 2)]).starts_with("with columns = 2: slice"));
}
