//! What a program gets when it asks another entry of its model.

use frit_base::{Result, bail, ensure, error};
use frit_program::{Answer, Meter, Output, Request};

use crate::{
    Audio, Cancel, Conversation, Cut, GenerateOptions, Generation, Message, Model, Piece, Speech, Tensor,
    TranscribeOptions,
};

/// The programs that a request comes from.
#[derive(Clone)]
pub(crate) struct Caller {
    /// Theirs, from the outermost on.
    pub tasks: Vec<&'static str>,
    pub meter: Meter,
    pub cancel: Cancel,
}

/// A model, as the program for the last of the `tasks` sees it.
pub(crate) struct Neighbours {
    model: Model,
    tasks: Vec<&'static str>,
    sampling: GenerateOptions,
}

impl Model {
    pub(crate) fn neighbours(&self, task: &'static str, sampling: GenerateOptions) -> Neighbours {
        let tasks = self.caller.iter().flat_map(|caller| &caller.tasks).copied().chain([task]).collect();
        Neighbours { model: self.called_by(None), tasks, sampling }
    }
}

impl frit_program::Neighbours for Neighbours {
    fn ask(&self, request: Request, meter: &Meter, cancel: &Cancel) -> Result<Box<dyn Answer>> {
        let caller = Caller { tasks: self.tasks.clone(), meter: meter.clone(), cancel: cancel.clone() };
        let (model, task) = (self.model.called_by(Some(caller)), request.task());
        let sampling = |max_tokens| GenerateOptions { max_tokens, ..self.sampling.clone() };
        let outputs = match request {
            Request::Run { inputs } => vec![Output::Tensors(model.run(inputs)?)],
            Request::Generate { prompt, max_tokens } => {
                return Ok(Box::new(Writing(model.generate(&prompt, &sampling(max_tokens))?)));
            }
            Request::Chat { messages, max_tokens } => {
                let messages = Vec::from_iter(messages.into_iter().map(|it| Message::new(it.role, it.content)));
                return Ok(Box::new(Writing(model.chat(Conversation::from(messages), &sampling(max_tokens))?)));
            }
            Request::Embed { texts } => {
                let embeddings = model.embed(&texts, &Default::default())?;
                warn_of(&embeddings.cut);
                embeddings.vectors.into_iter().map(|vector| Output::Vector(Tensor::vector(vector))).collect()
            }
            Request::Rerank { query, texts } => {
                let scores = model.rerank(&query, &texts, &Default::default())?;
                warn_of(&scores.cut);
                scores.scores.into_iter().map(Output::Score).collect()
            }
            Request::Transcribe { rate, samples } => {
                let samples =
                    samples.ok_or_else(|| error!(Format, "it asks for a transcript, but gives no samples"))?;
                let audio = Audio::from_samples(samples.values()?.to_vec(), rate)?;
                let segments = model.transcribe(audio, &TranscribeOptions::default().cancel(cancel.clone()))?.segments;
                segments.into_iter().map(|it| Output::Segment { start: it.start, end: it.end, text: it.text }).collect()
            }
            Request::Speak { text } => return Ok(Box::new(Speaking(model.speak(&text, &Default::default())?))),
            _ => bail!(Unsupported, "a program cannot ask for '{task}'"),
        };
        let size = outputs.iter().map(size_of_output).sum();
        Ok(Box::new(Whole { outputs: outputs.into_iter(), _memory: meter.charge(size)? }))
    }
}

fn warn_of(cuts: &[Cut]) {
    if let Some(Cut { tokens, kept, .. }) = cuts.first() {
        tracing::warn!("a program passed on a text of {tokens} tokens, of which the model read {kept}");
    }
}

fn size_of_output(output: &Output) -> usize {
    size_of::<Output>()
        + match output {
            Output::Tensors(all) => all.values().map(|tensor| tensor.bytes().len()).sum(),
            Output::Vector(vector) => vector.bytes().len(),
            _ => 0,
        }
}

/// An answer that came all at once.
struct Whole {
    outputs: std::vec::IntoIter<Output>,
    _memory: frit_program::Charge,
}

impl Answer for Whole {
    fn next(&mut self, _: &Cancel) -> Result<Option<Output>> {
        Ok(self.outputs.next())
    }
}

struct Writing(Generation);

impl Answer for Writing {
    fn next(&mut self, cancel: &Cancel) -> Result<Option<Output>> {
        let own = self.0.canceller();
        let heed = || {
            if cancel.is_cancelled() {
                own.cancel()
            }
        };
        loop {
            match self.0.next_piece_heeding(&heed).transpose()? {
                Some(Piece::Text(text)) => return Ok(Some(Output::Text(text))),
                Some(_) => {}
                None => {
                    ensure!(!cancel.is_cancelled(), Cancelled, "the request was cancelled");
                    return Ok(None);
                }
            }
        }
    }
}

struct Speaking(Speech);

impl Answer for Speaking {
    fn next(&mut self, _: &Cancel) -> Result<Option<Output>> {
        let rate = self.0.rate();
        Ok(self.0.next().transpose()?.map(|samples| Output::Sound { samples: Tensor::vector(samples), rate }))
    }
}
