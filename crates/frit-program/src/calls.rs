//! What each call of a program does, and what it costs.

use std::collections::BTreeMap;
use std::sync::Arc;

use frit_base::{Buffer, Bytes, Context, Result, bail, ensure, error, unknown};
use frit_engine::{Cancel, Finish};
use frit_guest::{Call, Description, Handle};
use frit_ir::{DType, Tensor, Weight};
use frit_text::Tokenizing;
use serde::Serialize;

use crate::answer::Expected;
use crate::handles::{Handles, Object};
use crate::limits::{Charge, Fuel, Meter};
use crate::{Job, Output, Program};

const MAX_JSON: usize = 16 << 20;
const MAX_MESSAGE: usize = 2000;
const MAX_RANK: usize = 16;
pub const HEARD_AT_ONCE: usize = 1 << 16;
/// The memory that an answer under way counts for, since the cache of a model that writes it cannot be told apart.
const ANSWER: usize = 16 << 20;

// What frit does for a program costs fuel too, in rough proportion to its time, so that no loop is endless.
const JSON_BYTE: u64 = 16;
const TOKENIZED_BYTE: u64 = 256;
const RUN: u64 = 50_000;
const ASK: u64 = 4_000_000;
const NEXT: u64 = 500_000;
/// So many bytes of a function's weights cost one unit in each run.
const WEIGHT_BYTES: usize = 256;

/// frit's side of a request.
pub struct Host {
    pub program: Arc<Program>,
    pub job: Job,
    pub fuel: Fuel,
    pub expected: Expected,
    /// The tokens of the prompt, once the program has asked for them.
    pub prompt_taken: usize,
    /// Why an answer that it asked for was cut short, unless it has given more since.
    pub cut: Option<Finish>,
    /// The most logits in a row that it has sampled from or stepped to. A model may have more than its tokenizer has ids.
    pub widest: usize,
    pub meter: Meter,
    handles: Handles,
    /// What it has given, which its caller may keep.
    given: Charge,
    samples_heard: usize,
}

impl Host {
    pub fn new(program: Arc<Program>, job: Job, meter: Meter) -> Result<Self> {
        Ok(Self {
            fuel: Fuel::new(program.limits.fuel, meter.clone()),
            expected: Expected::of(&job.request, program.entry.rate.unwrap_or(1) as usize),
            prompt_taken: 0,
            cut: None,
            widest: 0,
            handles: Handles::new(meter.clone()),
            given: meter.charge(0)?,
            samples_heard: 0,
            program,
            job,
            meter,
        })
    }

    /// The reply to a call, and what it adds to the answer.
    pub fn serve(&mut self, json: &[u8], data: &[u8], cancel: &Cancel) -> Result<(Bytes, Option<Output>)> {
        ensure!(json.len() <= MAX_JSON, Limit, "it made a call of {} bytes; the limit is {MAX_JSON}", json.len());
        self.fuel.burn(JSON_BYTE * json.len() as u64)?;
        let call = serde_json::from_slice(json);
        let call = call.map_err(|cause| error!(Program, "it made a bad call: {}", printable(&cause.to_string())))?;
        ensure!(data.is_empty() || matches!(call, Call::Tensor(_)), Program, "only the call 'tensor' takes data");
        let (reply, output) = match call {
            Call::Give(output) => (reply(())?, Some(self.give(output, json.len())?)),
            Call::Read { tensor, start, size } => return Ok((self.read(tensor, start, size)?, None)),
            call => (self.answer(call, data, cancel)?, None),
        };
        self.fuel.burn(JSON_BYTE * reply.len() as u64).map(|()| (reply, output))
    }

    fn answer(&mut self, call: Call, data: &[u8], cancel: &Cancel) -> Result<Bytes> {
        let (program, handles) = (&self.program, &mut self.handles);
        match call {
            Call::Request => reply(self.job.request.clone().try_map(|tensor| handles.share_tensor(tensor))?),
            Call::Option(name) => {
                let listed = &program.entry.options;
                ensure!(listed.contains(&name), Program, "{}", unknown("option", &printable(&name), listed));
                reply(self.job.options.get(&name))
            }
            Call::Fail(message) => bail!(Input, "{}", printable(&message)),
            Call::Panic(message) => bail!(Program, "{}", printable(&message)),
            Call::Log(message) => {
                tracing::debug!("{program}: {}", printable(&message));
                self.fuel.burn(RUN).and(reply(()))
            }
            Call::Tensor(description) => reply(self.make(&description, data)?),
            Call::Describe(tensor) => {
                let tensor = handles.tensor(tensor)?;
                reply(Description { dtype: tensor.dtype().name().into(), shape: tensor.shape().into() })
            }
            Call::Free(handle) => reply(handles.free(handle)?),
            Call::File(name) => {
                let bytes = program.file(&name)?;
                reply(handles.share_tensor(Tensor::from_bytes(DType::U8, &[bytes.len()], bytes)?)?)
            }
            Call::Weight(name) => {
                let weight = program.weight(&name)?;
                let size = if let Weight::Packed(_) = weight {
                    weight.shape().iter().fold(4, |size: usize, &len| size.saturating_mul(len))
                } else {
                    0
                };
                self.fuel.burn(size as u64)?;
                reply(handles.add(size, || weight.to_tensor().map(Object::Tensor))?)
            }
            Call::Run { function, inputs } => reply(self.run(&function, inputs)?),
            Call::Ask(request) => {
                self.fuel.burn(ASK)?;
                let request = request.try_map(|handle| handles.tensor(handle))?;
                let ask = || self.job.neighbours.ask(request, &self.meter, cancel).map(Object::Answer);
                reply(handles.add(ANSWER, || self.fuel.pay_for(ask))?)
            }
            Call::Next(answer) => {
                let answer = handles.answer(answer)?;
                self.fuel.burn(if answer.is_whole() { 0 } else { NEXT })?;
                let output = self.fuel.pay_for(|| answer.next(cancel))?;
                self.cut = answer
                    .finish()
                    .filter(|it| output.is_none() && matches!(it, Finish::MaxTokens | Finish::ContextFull));
                reply(output.map(|output| output.try_map(|tensor| handles.add_tensor(tensor))).transpose()?)
            }
            Call::Prompt => {
                program.tokenizer()?;
                let (prompt, context) = (self.job.prompt.clone()?, program.entry.context);
                ensure!(!prompt.is_empty(), Input, "the prompt has no tokens");
                self.prompt_taken = prompt.len();
                ensure!(
                    prompt.len() <= context,
                    ContextFull,
                    "the prompt has {} tokens, but the context holds {context}",
                    prompt.len()
                );
                reply(prompt)
            }
            Call::Tokenize { text, plain } => {
                self.fuel.burn(TOKENIZED_BYTE * text.len() as u64)?;
                reply(
                    program
                        .text()
                        .tokenizer()?
                        .encode(&text, if plain { Tokenizing::Plain } else { Tokenizing::Whole })?,
                )
            }
            Call::Detokenize(ids) => {
                let spellings = program.tokenizer()?.spellings()?;
                let _held =
                    self.meter.charge(ids.iter().map(|&id| spellings.get(id).len()).fold(0, usize::saturating_add))?;
                reply(spellings.decode(&ids))
            }
            Call::Cache(function) => {
                let callee = program.function(&function)?;
                let open = || Ok(Object::Cache(callee.cache().at(|| format!("function '{function}'"))?, callee.size));
                self.fuel.burn(RUN)?;
                reply(handles.add(0, open)?)
            }
            Call::Fork(handle) => {
                let (cache, weights) = handles.cache(handle)?;
                let (size, fork) = (cache.size_at(cache.held()), cache.fork()?);
                self.fuel.burn(RUN)?;
                reply(handles.add(size, || Ok(Object::Cache(fork, weights)))?)
            }
            Call::Truncate { cache: handle, len } => {
                let (cache, _) = handles.cache(handle)?;
                cache.truncate(len);
                let (held, size) = (cache.held(), cache.size_at(cache.held()));
                handles.resize(handle, size).and(reply(held))
            }
            Call::Step { cache, ids, rows } => reply(self.step(cache, &ids, rows)?),
            Call::Sample { logits, row } => reply(self.sample(logits, row)?),
            Call::Listen(count) => {
                let samples = self.listen_within_limit(count)?;
                reply(self.handles.add_tensor(Tensor::vector(samples))?)
            }
            Call::Give(_) | Call::Read { .. } => bail!(Internal, "the call has no reply in JSON"),
        }
    }

    fn give(&mut self, output: frit_guest::Output<Handle>, mut size: usize) -> Result<Output> {
        let output = output
            .try_map(|handle| self.handles.tensor(handle).inspect(|it| size = size.saturating_add(it.bytes().len())))?;
        self.fuel.burn(size as u64)?;
        if self.expected.accept(&output, self.heard())? {
            self.fuel.refill();
        }
        self.cut = None;
        // The outputs of a run are held already.
        if !matches!(output, Output::Tensors(_)) {
            self.given.add(size)?;
        }
        Ok(output)
    }

    fn make(&mut self, Description { dtype, shape }: &Description, data: &[u8]) -> Result<Handle> {
        let dtype: DType = dtype.parse()?;
        ensure!(shape.len() <= MAX_RANK, Limit, "it made a tensor of {} axes; the limit is {MAX_RANK}", shape.len());
        self.fuel.burn(data.len() as u64 / 4)?;
        let make = || {
            Tensor::from_bytes(dtype, shape, Bytes::new(Buffer::copy_of(data)?))
                .map_err(|cause| error!(Program, "its new tensor: {cause}"))
        };
        self.handles.add(data.len(), || make().map(Object::Tensor))
    }

    fn read(&mut self, handle: Handle, start: usize, size: usize) -> Result<Bytes> {
        let tensor = self.handles.tensor(handle)?;
        let beyond = |_| error!(Program, "it reads {size} bytes at {start} of {}", tensor.bytes().len());
        let bytes = tensor.shared_bytes().part(start, size).map_err(beyond)?;
        self.fuel.burn(size as u64 / 4).map(|()| bytes)
    }

    fn run(&mut self, function: &str, inputs: BTreeMap<String, Handle>) -> Result<BTreeMap<String, Handle>> {
        let (callee, handles) = (self.program.function(function)?, &mut self.handles);
        let inputs = inputs.into_iter().map(|(name, handle)| Ok((name, handles.tensor(handle)?)));
        let inputs: BTreeMap<_, _> = inputs.collect::<Result<_>>()?;
        let outputs = callee.run(&inputs).at(|| format!("function '{function}'"))?;
        let moved: u64 = inputs.values().chain(outputs.values()).map(|tensor| tensor.bytes().len() as u64).sum();
        self.fuel.burn(RUN + (callee.size / WEIGHT_BYTES) as u64 + moved)?;
        outputs.into_iter().map(|(name, tensor)| Ok((name, handles.add_tensor(tensor)?))).collect()
    }

    fn step(&mut self, handle: Handle, ids: &[u32], rows: usize) -> Result<Handle> {
        let (cache, weights) = self.handles.cache(handle)?;
        let count = ids.len();
        ensure!(count > 0 && rows <= count, Program, "a step of {count} tokens cannot give {rows} rows of logits");
        self.widest = self.widest.max(cache.vocab());
        let (len, context) = (cache.held() + ids.len(), self.program.entry.context);
        ensure!(len <= context, ContextFull, "a cache would have {len} tokens, but the context holds {context}");
        let (size, logits) = (cache.size_at(len), rows.min(ids.len()).saturating_mul(cache.vocab() * size_of::<f32>()));
        // A pass over the weights serves some dozens of tokens.
        self.fuel.burn(RUN + (weights / WEIGHT_BYTES) as u64 * ids.len().div_ceil(64) as u64)?;
        self.handles.resize(handle, size)?;
        let held = self.meter.charge(logits)?;
        let logits = self.handles.cache(handle)?.0.step(ids, rows)?;
        drop(held);
        self.handles.add_tensor(logits)
    }

    fn sample(&mut self, logits: Handle, row: usize) -> Result<u32> {
        let logits = self.handles.tensor(logits)?;
        let width = logits.shape().last().map_or(1, |&width| width.max(1));
        let values = logits.values::<f32>().at(|| "the logits")?.chunks(width).nth(row);
        let values =
            values.ok_or_else(|| error!(Program, "logits of the shape {:?} have no row {row}", logits.shape()))?;
        self.widest = self.widest.max(width);
        self.fuel.burn(width as u64)?;
        self.job.picker.pick(values)
    }

    /// The count may be far more than there is.
    fn listen_within_limit(&mut self, count: usize) -> Result<Vec<f32>> {
        let (mut held, mut samples) = (self.meter.charge(0)?, Vec::new());
        loop {
            let more = self.listen(HEARD_AT_ONCE.min(count - samples.len()))?;
            if more.is_empty() {
                return Ok(samples);
            }
            held.add(size_of_val(&*more))?;
            samples.extend(more);
        }
    }

    pub fn listen(&mut self, count: usize) -> Result<Vec<f32>> {
        let recording = self.job.recording.as_mut();
        let recording = recording.ok_or_else(|| error!(Program, "only a request to transcribe has a recording"))?;
        let mut samples = Vec::new();
        recording.read(&mut samples, count)?;
        let before = self.heard().floor();
        self.samples_heard += samples.len();
        if self.heard().floor() > before {
            self.fuel.refill();
        }
        Ok(samples)
    }

    pub fn heard(&self) -> f64 {
        self.samples_heard as f64 / f64::from(self.program.entry.rate.unwrap_or(1))
    }
}

fn reply(value: impl Serialize) -> Result<Bytes> {
    serde_json::to_vec(&value).map(Bytes::new).map_err(|cause| error!(Internal, "a reply is not JSON: {cause}"))
}

/// A program's words as one short line, which cannot steer a terminal.
pub fn printable(message: &str) -> String {
    message.chars().take(MAX_MESSAGE).map(|it| if it.is_control() { ' ' } else { it }).collect()
}
