//! Choosing, debugging and narrowing, with backends that stand in for a GPU.

use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use frit::{DType, DebugOptions, ErrorKind, FaultKind, Graph, ModelOptions, Quant, Result, Tensor};
use frit_cpu::Cpu;
use frit_engine::trial::{Choice, Examiner, Rival, Sample, choose_device};
use frit_engine::{Generation, LanguageModel, Request, Text};
use frit_ir::{Backend, Binary, Executor, Function, Op, Unary, View};
use frit_testing::models::{Bert, Llama, Variant, write_safetensors};
use frit_text::Sampling;

use crate::{Checkpoint, assert_fails, tokens};

/// The CPU, but slower, wrong in an op, short of memory, or heeding [`Executor::narrow`].
#[derive(Clone, Default)]
struct StandIn {
    milliseconds: u64,
    mistake: Option<(Op, Op)>,
    /// The most pages of state that it holds.
    pages: Option<usize>,
    /// What each run was narrowed to.
    runs: Arc<Mutex<Vec<Option<usize>>>>,
}

struct Running {
    backend: StandIn,
    inner: Box<dyn Executor>,
    keep: Option<usize>,
    narrowed: Vec<f32>,
}

impl Backend for StandIn {
    fn compile(&self, function: &Function) -> Result<Box<dyn Executor>> {
        let mut changed = Function::with_states(&function.states);
        for node in function.nodes() {
            let wrong = self.mistake.as_ref().filter(|(right, _)| *right == node.op).map(|(_, wrong)| wrong);
            changed.push(node.like(wrong.unwrap_or(&node.op).clone(), node.inputs.clone()))?;
        }
        changed.outputs.clone_from(&function.outputs);
        let inner = Cpu::new(Some(1))?.compile(&changed)?;
        Ok(Box::new(Running { backend: self.clone(), inner, keep: None, narrowed: Vec::new() }))
    }
}

impl Executor for Running {
    fn run(&mut self, inputs: &[View<'_>]) -> Result<()> {
        std::thread::sleep(Duration::from_millis(self.backend.milliseconds));
        self.backend.runs.lock().unwrap().push(self.keep);
        self.inner.run(inputs)?;
        let footprint = self.inner.footprint();
        if self.backend.pages.is_some_and(|pages| footprint.used > pages * footprint.page) {
            return Err(frit::Error::new(ErrorKind::OutOfMemory, "out of memory"));
        }
        let Some(keep) = self.keep else { return Ok(()) };
        self.narrowed = self.inner.output(0).values()?.to_vec();
        for row in self.narrowed.chunks_mut(Llama::VOCAB) {
            let mut order = Vec::from_iter(0..row.len());
            order.sort_by(|&a, &b| row[b].total_cmp(&row[a]));
            order[keep..].iter().for_each(|&id| row[id] = f32::NEG_INFINITY);
        }
        Ok(())
    }

    fn output(&self, index: usize) -> View<'_> {
        let whole = self.inner.output(index);
        if self.keep.is_some() { View::new(whole.shape, &self.narrowed) } else { whole }
    }

    fn narrow(&mut self, _: usize, keep: Option<usize>) {
        self.keep = keep;
    }

    fn truncate(&mut self, slot: usize, len: usize) -> usize {
        self.inner.truncate(slot, len)
    }

    fn fork(&mut self, from: usize, to: usize) {
        self.inner.fork(from, to);
    }

    fn replace(&mut self, function: &Function) -> Result<()> {
        self.inner.replace(function)
    }
}

fn taking(milliseconds: u64) -> StandIn {
    StandIn { milliseconds, ..StandIn::default() }
}

fn mistaking(right: Unary, wrong: Unary) -> StandIn {
    StandIn { mistake: Some((Op::Unary { kind: right }, Op::Unary { kind: wrong })), ..StandIn::default() }
}

fn decoder(checkpoint: &Checkpoint, quant: Option<frit_quant::Format>) -> (Function, Text) {
    let mut package = frit_import::import(checkpoint.0.path(), &Default::default()).unwrap();
    frit_bake::Recipe { quant, ..Default::default() }.apply(&mut package).unwrap();
    let function = package.function(package.main_entry().unwrap().function()).unwrap();
    (function.bind(&package.weights).unwrap(), Text::new(package.files.clone()))
}

/// Races `rivals` against a CPU that takes 60 ms.
fn choose(rivals: &[&StandIn], setup: &str, memory: Option<&Path>) -> (Option<usize>, String) {
    let graph = Graph::new();
    graph.output("y", graph.input("x", DType::F32, [2]).sqrt());
    let sample = Sample::of_inputs(vec![Tensor::vector(vec![4.0f32, 9.0])]);
    let rivals = Vec::from_iter(rivals.iter().enumerate().map(|(index, &backend)| Rival {
        name: format!("gpu {index}"),
        open: Box::new(move || Ok(Arc::new(backend.clone()))),
    }));
    let Choice { winner, reason } =
        choose_device(&graph.finish().unwrap(), &sample, (&taking(60), setup), &rivals, memory);
    (winner.map(|(index, _)| index), reason)
}

#[test]
fn the_fastest_gpu_is_kept_if_it_is_right_and_well_ahead() {
    let (wrong, close, crawling) = (mistaking(Unary::Sqrt, Unary::Abs), taking(55), taking(1100));
    assert_eq!(choose(&[&taking(30), &wrong, &taking(1), &close], "", None).0, Some(2));
    let (winner, reason) = choose(&[&close, &wrong, &crawling], "", None);
    assert!(winner.is_none() && reason.contains("gpu 1 is wrong: its 'y'"), "{reason}");
    assert_eq!(crawling.runs.lock().unwrap().len(), 2, "one run to warm up and one to time");
}

#[test]
fn a_choice_is_remembered_until_something_changes() {
    let (folder, fast) = (tempfile::tempdir().unwrap(), taking(0));
    let memory = folder.path().join("choices");
    let is_measured = |setup| {
        assert_eq!(choose(&[&fast], setup, Some(&memory)).0, Some(0));
        !std::mem::take(&mut *fast.runs.lock().unwrap()).is_empty()
    };
    assert_eq!(["2 threads"; 2].map(is_measured), [true, false]);
    let file = memory.read_dir().unwrap().next().unwrap().unwrap().path();
    let forged = std::fs::read_to_string(&file).unwrap().replace("gpu 0", "cpu");
    for damage in [&b""[..], b"\xff\x00", forged.as_bytes()] {
        std::fs::write(&file, damage).unwrap();
        assert_eq!(["2 threads"; 2].map(is_measured), [true, false]);
    }
    assert!(is_measured("3 threads"));
}

#[test]
fn a_gpu_that_fails_is_tried_again_and_a_winner_starts_with_no_state() {
    let (folder, (function, _)) = (tempfile::tempdir().unwrap(), decoder(&Checkpoint::of(Variant::Hybrid), None));
    let rivals = [
        Rival {
            name: "full".into(),
            open: Box::new(|| Err(frit::Error::new(ErrorKind::OutOfMemory, "out of memory"))),
        },
        Rival { name: "fast".into(), open: Box::new(|| Ok(Arc::new(taking(0)))) },
    ];
    let sample = Sample::random(&function, 1, 8).unwrap();
    let choice = choose_device(&function, &sample, (&taking(40), ""), &rivals, Some(folder.path()));
    assert!(choice.reason.contains("full fails: out of memory"), "{}", choice.reason);
    let (index, mut executor) = choice.winner.unwrap();
    assert_eq!((index, executor.truncate(0, 8), folder.path().read_dir().unwrap().count()), (1, 0, 0));
}

#[test]
fn the_one_wrong_op_is_named() {
    let rope = StandIn { mistake: Some((Op::Rope { adjacent: false }, Op::Rope { adjacent: true })), ..taking(0) };
    for quant in [None, Some(frit_quant::Format::Q4_0)] {
        let (function, _) = decoder(&Checkpoint::new(), quant);
        let (sample, cpu) = (Sample::random(&function, 1, 9).unwrap(), Cpu::new(Some(1)).unwrap());
        let examiner = Examiner::new(&function, &sample, &cpu).unwrap();
        assert_eq!(examiner.examine(&taking(0)), None);
        for (backend, kind, name) in [
            (&mistaking(Unary::Silu, Unary::Gelu), FaultKind::Diverges, "silu"),
            (&mistaking(Unary::Silu, Unary::Sqrt), FaultKind::NotFinite, "silu"),
            (&rope, FaultKind::Diverges, "rope"),
        ] {
            let fault = examiner.pinpoint(backend, examiner.examine(backend).unwrap());
            let op = fault.op.as_deref().unwrap();
            assert!(fault.kind == kind && op.starts_with(name) && op.contains("layer0"), "{fault}");
        }
    }
}

#[test]
fn a_wrong_integer_is_found_too() {
    let graph = Graph::new();
    let x = graph.input("x", DType::I64, [1]);
    graph.output("y", x + graph.input("one", DType::I64, [1]));
    let (function, cpu) = (graph.finish().unwrap(), Cpu::new(Some(1)).unwrap());
    let sample = Sample::of_inputs([1_000_000i64, 1].map(|value| Tensor::vector(vec![value])).into());
    let mistake = Some((Op::Binary { kind: Binary::Add }, Op::Binary { kind: Binary::Sub }));
    let fault = Examiner::new(&function, &sample, &cpu).unwrap().examine(&StandIn { mistake, ..taking(0) });
    assert_eq!(fault.unwrap().op.unwrap(), "add");
}

#[test]
fn the_cpu_raises_no_false_alarm() {
    let encoder = tempfile::tempdir().unwrap();
    Bert::Embedder.write_checkpoint(encoder.path());
    for checkpoint in Variant::ALL.map(Checkpoint::of).into_iter().chain([Checkpoint(encoder)]) {
        let options = ModelOptions::default().quant(Quant::Q4_0);
        for input in [DebugOptions::default().tokens(6), DebugOptions::default().prompt("hi")] {
            let diagnosis = frit::debug(&checkpoint.0, &options, &input).unwrap();
            assert!(diagnosis.fault.is_none() && diagnosis.values > 10, "{diagnosis:?}");
        }
    }
}

#[test]
fn a_weight_that_is_not_finite_is_the_model_s_fault() {
    let (checkpoint, mut parameters) = (Checkpoint::new(), Llama::default().parameters());
    parameters.get_mut("model.layers.0.post_attention_layernorm.weight").unwrap().values[3] = f32::NAN;
    write_safetensors(&checkpoint.0.path().join("model.safetensors"), &parameters);
    let debug = |input| frit::debug(&checkpoint.0, &ModelOptions::default(), &input);
    let fault = debug(DebugOptions::default().tokens(2)).unwrap().fault.unwrap();
    let op = fault.op.as_deref().unwrap();
    assert!(fault.kind == FaultKind::NeverFinite && op.contains("layer0/mlp"), "{fault}");
    assert_fails(debug(DebugOptions::default().tokens(0)), ErrorKind::Input, "1 to 4096 tokens");
    let ids = ("input_ids".to_owned(), Tensor::new(&[1, 1], vec![-1i64]).unwrap());
    assert_fails(debug(DebugOptions::default().inputs([ids])), ErrorKind::Input, "token id -1");
}

/// A model in which each `tie` tokens have the same logit.
fn tied(tie: usize) -> Checkpoint {
    let (checkpoint, mut parameters) = (Checkpoint::endless(), Llama::default().parameters());
    let head = &mut parameters.get_mut("lm_head.weight").unwrap().values;
    (0..Llama::VOCAB).for_each(|id| head.copy_within(id / tie * tie * 96..(id / tie * tie + 1) * 96, id * 96));
    write_safetensors(&checkpoint.0.path().join("model.safetensors"), &parameters);
    checkpoint
}

#[test]
fn narrow_rows_give_the_tokens_of_whole_ones() {
    let greedy = Request { max_tokens: Some(24), seed: Some(1), speculates: true, ..Request::default() };
    let sampling = |top_k, repetition_penalty| Request {
        sampling: Sampling { temperature: 2.0, top_k, top_p: 0.95, repetition_penalty, ..Sampling::default() },
        ..greedy.clone()
    };
    for (checkpoint, tie) in [(tied(1), 1), (Checkpoint::of(Variant::Hybrid), 1), (tied(4), 4), (tied(12), 12)] {
        let ((function, text), stand_in) = (decoder(&checkpoint, None), taking(0));
        let models = [&stand_in as &dyn Backend, &Cpu::new(Some(1)).unwrap()]
            .map(|backend| Arc::new(LanguageModel::compile(backend, &function, 200, Default::default()).unwrap()));
        for (request, keep) in [
            (greedy.clone(), (tie <= 4).then_some(5)),
            (sampling(7, 1.0), (tie <= 4).then_some(11)),
            (sampling(63, 1.0), (tie == 1).then_some(64)),
            (sampling(0, 1.0), None),
            (sampling(7, 1.5), None),
            (Request { logprobs: Some(0), ..greedy.clone() }, None),
            (Request { presence_penalty: 1.0, ..greedy.clone() }, None),
            (Request { beams: Some(2), ..greedy.clone() }, None),
        ] {
            let [narrow, whole] = models.each_ref().map(|model| {
                let plan = text.plan_completion(tokens(1, 5).repeat(3), &Default::default()).unwrap();
                Generation::new(model.clone(), plan, Vec::new(), request.clone()).unwrap().reply().unwrap().ids
            });
            assert_eq!(narrow, whole, "{request:?}");
            // After one second run, every row is whole.
            let last = stand_in.runs.lock().unwrap().pop().unwrap();
            assert_eq!(last, keep, "with ties of {tie}, {request:?}");
        }
    }
}

#[test]
fn a_device_that_is_full_gives_up_its_prefixes() {
    let ((function, text), small) = (decoder(&Checkpoint::endless(), None), StandIn { pages: Some(3), ..taking(0) });
    let model = Arc::new(LanguageModel::compile(&small, &function, 500, Default::default()).unwrap());
    let reply = |seed, len| {
        let plan = text.plan_completion(tokens(seed, len), &Default::default()).unwrap();
        Generation::new(model.clone(), plan, Vec::new(), Request { max_tokens: Some(2), ..Request::default() })
            .unwrap()
            .reply()
    };
    (1..5).for_each(|seed| assert_eq!(reply(seed, 100).unwrap().ids.len(), 2));
    assert_fails(reply(5, 200), ErrorKind::OutOfMemory, "out of memory");
}
