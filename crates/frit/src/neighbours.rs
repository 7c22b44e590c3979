//! What a program gets when it asks another entry of its model.

use std::collections::VecDeque;

use frit_base::{Result, bail, ensure, error};
use frit_program::{Answer, Charge, Meter, Output, Request};

use crate::{
    Audio, Cancel, Conversation, Cut, EmbedOptions, Finish, GenerateOptions, Generation, Message, Model, Piece,
    RerankOptions, SpeakOptions, Speech, Tensor, TranscribeOptions,
};

/// How many texts are embedded before their vectors are counted against the program's memory.
const TEXTS: usize = 256;

/// The programs that a request comes from.
#[derive(Clone)]
pub(crate) struct Caller {
    /// Theirs, from the outermost on.
    pub tasks: Vec<&'static str>,
    pub meter: Meter,
    pub cancel: Cancel,
}

/// How the entries that a program asks are to write: as its own request says.
#[derive(Default)]
pub(crate) struct Style {
    pub sampling: GenerateOptions,
    /// The conversation without its messages, for the variables of the template.
    pub blank: Conversation,
}

/// A model, as the program for the last of the `tasks` sees it.
pub(crate) struct Neighbours {
    model: Model,
    tasks: Vec<&'static str>,
    style: Style,
}

impl Model {
    pub(crate) fn neighbours(&self, task: &'static str, style: Style) -> Neighbours {
        let tasks = self.caller.iter().flat_map(|caller| &caller.tasks).copied().chain([task]).collect();
        Neighbours { model: self.called_by(None), tasks, style }
    }
}

impl Neighbours {
    /// Each gets the next seed, or a program that asks again would get the same text.
    fn sampling(&mut self, max_tokens: Option<usize>) -> GenerateOptions {
        let options = GenerateOptions { max_tokens, ..self.style.sampling.clone() };
        self.style.sampling.seed = options.seed.map(|seed| seed.wrapping_add(1));
        options
    }
}

impl frit_program::Neighbours for Neighbours {
    fn ask(&mut self, request: Request, meter: &Meter, cancel: &Cancel) -> Result<Box<dyn Answer>> {
        let caller = Caller { tasks: self.tasks.clone(), meter: meter.clone(), cancel: cancel.clone() };
        let (model, task, cancel) = (self.model.called_by(Some(caller)), request.task(), cancel.clone());
        ensure!(model.tasks().contains(&task), Program, "it asks for '{task}', but the package has no entry for that");
        let mut whole = Whole { outputs: VecDeque::new(), memory: meter.charge(0)? };
        match request {
            Request::Generate { prompt, max_tokens, .. } => {
                return Ok(Box::new(Writing(model.generate(&prompt, &self.sampling(max_tokens))?)));
            }
            Request::Chat { messages, max_tokens, .. } => {
                let mut conversation = self.style.blank.clone();
                conversation.messages.extend(messages.into_iter().map(|it| Message::new(it.role, it.content)));
                return Ok(Box::new(Writing(model.chat(conversation, &self.sampling(max_tokens))?)));
            }
            Request::Speak { text, .. } => {
                return Ok(Box::new(Speaking(model.speak(&text, &SpeakOptions::default().cancel(cancel))?)));
            }
            Request::Run { inputs, .. } => whole.add([Output::Tensors(model.run(inputs)?)])?,
            Request::Embed { texts, .. } => {
                for texts in texts.chunks(TEXTS) {
                    let embeddings = model.embed(texts, &EmbedOptions::default().cancel(cancel.clone()))?;
                    warn_of(&embeddings.cut);
                    whole.add(embeddings.vectors.into_iter().map(Tensor::vector).map(Output::Vector))?;
                }
            }
            Request::Rerank { query, texts, .. } => {
                let scores = model.rerank(&query, &texts, &RerankOptions::default().cancel(cancel))?;
                warn_of(&scores.cut);
                whole.add(scores.scores.into_iter().map(Output::Score))?;
            }
            Request::Transcribe { rate, samples, .. } => {
                let samples =
                    samples.ok_or_else(|| error!(Program, "it asks for a transcript, but gives no samples"))?;
                let audio = Audio::from_samples(samples.values()?.to_vec(), rate)?;
                let segments = model.transcribe(audio, &TranscribeOptions::default().cancel(cancel))?.segments;
                whole.add(segments.into_iter().map(|it| Output::segment(it.start, it.end, it.text)))?;
            }
            _ => bail!(Unsupported, "a program cannot ask for '{task}'"),
        }
        Ok(Box::new(whole))
    }
}

fn warn_of(cuts: &[Cut]) {
    if let Some(Cut { tokens, kept, .. }) = cuts.first() {
        tracing::warn!("a program passed on a text of {tokens} tokens, of which the model read {kept}");
    }
}

/// An answer that came all at once.
struct Whole {
    outputs: VecDeque<Output>,
    memory: Charge,
}

impl Whole {
    fn add(&mut self, outputs: impl IntoIterator<Item = Output>) -> Result<()> {
        for output in outputs {
            self.memory.add(size_of::<Output>())?;
            self.outputs.push_back(output.try_map(|tensor| self.memory.add(tensor.bytes().len()).map(|()| tensor))?);
        }
        Ok(())
    }
}

impl Answer for Whole {
    fn next(&mut self, _: &Cancel) -> Result<Option<Output>> {
        Ok(self.outputs.pop_front())
    }

    fn is_whole(&self) -> bool {
        true
    }
}

struct Writing(Generation);

impl Answer for Writing {
    fn next(&mut self, cancel: &Cancel) -> Result<Option<Output>> {
        let own = self.0.canceller();
        let piece = self.0.next_piece_heeding(&|| cancel.check().unwrap_or_else(|_| own.cancel())).transpose()?;
        cancel.check()?;
        match piece {
            Some(Piece::Text(text)) => Ok(Some(Output::Text(text))),
            Some(Piece::Thinking(thought)) => Ok(Some(Output::Thinking(thought))),
            Some(_) => bail!(Internal, "a model that was offered no tool has called one"),
            None => Ok(None),
        }
    }

    fn finish(&self) -> Option<Finish> {
        self.0.finished()
    }
}

struct Speaking(Speech);

impl Answer for Speaking {
    fn next(&mut self, _: &Cancel) -> Result<Option<Output>> {
        let rate = self.0.rate();
        Ok(self.0.next().transpose()?.map(|samples| Output::sound(Tensor::vector(samples), rate)))
    }
}
