//! The tasks of a language model.

use frit_base::{Context, Result, ensure, error};
use frit_engine::{Request, Run, Viewer};
use frit_text::{Expansion, Plan, Sampling, Shape, Tokenizing};

use crate::runner::Runner;
use crate::{Activity, Batch, Conversation, GenerateOptions, Generation, Model, Reply};

/// The most generations of a batch that are in line at once.
const IN_LINE: usize = 1024;

impl Model {
    /// Replies to a [`Conversation`], or to one question. What a message says is never read as a control token.
    ///
    /// Messages may [have images](crate::Message::image) if the model can `see`.
    pub fn chat(&self, conversation: impl Into<Conversation>, options: &GenerateOptions) -> Result<Generation> {
        let mut conversation = conversation.into();
        if let Some(program) = self.program("chat")? {
            return program.chat(conversation, options);
        }
        ensure!(!self.entries.is_program("generate"), Unsupported, "the model cannot chat: its program only generates");
        let room = self.room_for_prompt(options)?;
        let (text, viewer) = (&self.tokenizer().0, conversation.images().next().map(|_| self.viewer()).transpose()?);
        let spell = |image: &_| viewer.map(|viewer| viewer.text(image, options.image_size)).unwrap_or_default();
        let expansion = viewer.map(|viewer| Expansion { placeholder: viewer.placeholder(), text: &spell });
        if options.truncate {
            conversation = self.latest_turns(&conversation, room, expansion)?;
        }
        let plan = text.plan_chat_with(&conversation, &options.shape(), expansion)?;
        let Some(viewer) = viewer else { return self.start(plan, Vec::new(), options) };
        // This comes before the work of resizing, and bounds it.
        self.language()?.check_length("the prompt", plan.prompt.len())?;
        let placeholder = text.tokenizer()?.control(viewer.placeholder())?;
        let runs = viewer.runs(&plan.prompt, placeholder, conversation.images(), options.image_size)?;
        self.start(plan, runs, options)
    }

    /// Continues `prompt`, with no chat template. Control tokens in it count.
    pub fn generate(&self, prompt: &str, options: &GenerateOptions) -> Result<Generation> {
        if let Some(program) = self.program("generate")? {
            return program.generate(prompt, options);
        }
        self.language()?;
        self.generate_from_ids(&self.tokenizer().0.tokenizer()?.encode(prompt, Tokenizing::Prompt)?, options)
    }

    /// Continues exactly these tokens.
    pub fn generate_from_ids(&self, prompt: &[u32], options: &GenerateOptions) -> Result<Generation> {
        if let Some(program) = self.program("generate")? {
            return program.generate_from_ids(prompt, options);
        }
        let (room, mut prompt) = (self.room_for_prompt(options)?, prompt.to_vec());
        if options.truncate && prompt.len() > room {
            let opening = self.tokenizer().opening()?;
            let kept = if prompt.starts_with(&opening) { opening.len().min(room - 1) } else { 0 };
            prompt.drain(kept..kept + prompt.len() - room);
        }
        self.start(self.tokenizer().0.plan_completion(prompt, &options.shape())?, Vec::new(), options)
    }

    /// [`generate`](Self::generate)s for all prompts together. Each gets what it gets alone, but sooner.
    pub fn generate_batch(&self, prompts: &[impl AsRef<str>], options: &GenerateOptions) -> Result<Vec<Reply>> {
        replies("prompt", prompts, |prompt| self.generate(prompt.as_ref(), options))
    }

    /// [`chat`](Self::chat)s in all conversations together.
    pub fn chat_batch(&self, conversations: &[Conversation], options: &GenerateOptions) -> Result<Vec<Reply>> {
        replies("conversation", conversations, |conversation| self.chat(conversation, options))
    }

    /// What a language model is doing. This never waits for a step.
    pub fn activity(&self) -> Option<Activity> {
        self.language().ok().map(|model| model.activity())
    }

    fn viewer(&self) -> Result<&Viewer> {
        match self.tasks().contains(&"see").then(|| self.runner("see")).transpose()? {
            Some(Runner::Viewer(viewer)) => Ok(viewer),
            _ => Err(error!(Unsupported, "the model cannot see images; it reads only text")),
        }
    }

    fn start(&self, plan: Plan, runs: Vec<Run>, options: &GenerateOptions) -> Result<Generation> {
        Generation::new(self.language()?.clone(), plan, runs, options.request(self.tokenizer().0.defaults()?.sampling)?)
    }

    /// The tokens that a prompt is cut to, which leaves the reply its own, up to half of the context.
    fn room_for_prompt(&self, options: &GenerateOptions) -> Result<usize> {
        let context = self.language()?.context();
        Ok(context - options.max_tokens.unwrap_or(context / 8).min(context / 2))
    }

    /// The conversation without as many of its oldest exchanges as it takes to fit. The instructions and the last
    /// exchange always stay.
    fn latest_turns(
        &self,
        conversation: &Conversation,
        room: usize,
        expansion: Option<Expansion>,
    ) -> Result<Conversation> {
        let (text, messages) = (&self.tokenizer().0, &conversation.messages);
        let (template, tokenizer) = (text.template()?, text.tokenizer()?);
        let opening = messages.iter().take_while(|message| ["system", "developer"].contains(&&*message.role)).count();
        let later = (opening + 1..messages.len()).filter(|&index| messages[index].role == "user");
        let starts: Vec<usize> = std::iter::once(opening).chain(later).collect();
        let from = |start: usize| {
            let mut shorter = conversation.clone();
            shorter.messages.drain(opening..start);
            shorter
        };
        let overflows =
            |&start: &usize| template.encode_with(&from(start), tokenizer, expansion).is_ok_and(|ids| ids.len() > room);
        Ok(from(starts[starts[..starts.len() - 1].partition_point(overflows)]))
    }
}

fn replies<T>(what: &str, items: &[T], start: impl Fn(&T) -> Result<Generation>) -> Result<Vec<Reply>> {
    let numbered = |(item, index): (&T, usize)| start(item).at(|| format!("{what} {index}"));
    // A bad item shows now, and not after hours.
    items.iter().zip(0..).skip(IN_LINE).try_for_each(|item| numbered(item).map(drop))?;
    let mut replies = Vec::with_capacity(items.len());
    for items in items.chunks(IN_LINE) {
        let generations = items.iter().zip(replies.len()..).map(numbered).collect::<Result<_>>()?;
        replies.extend(Batch::new(generations).replies()?);
    }
    Ok(replies)
}

impl GenerateOptions {
    fn shape(&self) -> Shape {
        let Self { format, tool_choice, single_tool_call, stop, .. } = self.clone();
        Shape { format, tool_choice, single_tool_call, stop }
    }

    pub(crate) fn request(&self, defaults: Sampling) -> Result<Request> {
        let searches = self.beams.is_some_and(|beams| beams > 1);
        let defaults = if searches { Sampling::default() } else { defaults };
        let request = Request {
            sampling: Sampling {
                temperature: self.temperature.unwrap_or(defaults.temperature),
                top_k: self.top_k.unwrap_or(defaults.top_k),
                top_p: self.top_p.unwrap_or(defaults.top_p),
                min_p: self.min_p.unwrap_or(defaults.min_p),
                repetition_penalty: self.repetition_penalty.unwrap_or(defaults.repetition_penalty),
            },
            seed: self.seed,
            max_tokens: self.max_tokens,
            presence_penalty: self.presence_penalty.unwrap_or(0.0),
            frequency_penalty: self.frequency_penalty.unwrap_or(0.0),
            logit_bias: self.logit_bias.clone(),
            logprobs: self.logprobs,
            beams: self.beams,
            length_penalty: self.length_penalty.unwrap_or(1.0),
            speculates: self.speculate.unwrap_or(true),
        };
        let is_plain = request.sampling == defaults && !request.changes_logits();
        ensure!(
            !searches || is_plain,
            Input,
            "a beam search takes no temperature, top-k, top-p, min-p, bias or penalty but that of length"
        );
        ensure!(
            searches || self.length_penalty.is_none(),
            Input,
            "a length penalty needs a search of two beams or more"
        );
        Ok(request)
    }
}
