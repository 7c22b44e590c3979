//! How a model marks its thinking and its calls, learned by rendering probes through its template.

use frit_base::{Result, ensure, error};

use crate::calls::{self, Syntax};
use crate::marker::respell;
use crate::{ChatTemplate, Conversation, Message, Tokenizer};

const QUESTION: &str = "probequestion";
const THOUGHT: &str = "probethought";
const ANSWER: &str = "probeanswer";

/// The pairs that are not a tag with `think` in its name and the closing tag.
const THINKING_PAIRS: [(&str, &str); 3] =
    [("[THINK]", "[/THINK]"), ("<|START_THINKING|>", "<|END_THINKING|>"), ("<|channel>thought", "<channel|>")];

/// What stands around a model's thinking.
#[derive(Clone)]
pub(crate) struct Thinking {
    pub open: String,
    pub close: String,
    /// The space between `close` and the text.
    pub gap: String,
}

pub(crate) struct Dialect {
    pub thinking: Option<Thinking>,
    /// Whether the prompt shows the tools on offer.
    pub shows_tools: Result<()>,
    pub calls: Result<Syntax>,
}

impl Dialect {
    pub fn learn(template: &ChatTemplate, tokenizer: &Tokenizer, end_tokens: &[u32]) -> Self {
        let probe = Probe { template, tokenizer, end_tokens };
        let thinking = probe.thinking();
        let calls = probe.calls(thinking.as_ref()).ok_or_else(|| {
            error!(
                Unsupported,
                "frit cannot parse tool calls in the notation of this model's chat template; \
                 with the tool choice `none` they come as text"
            )
        });
        Self { thinking, shows_tools: probe.shows_tools(), calls }
    }
}

struct Probe<'a> {
    template: &'a ChatTemplate,
    tokenizer: &'a Tokenizer,
    end_tokens: &'a [u32],
}

impl Probe<'_> {
    fn question(tools: bool) -> Conversation {
        Conversation { tools: if tools { calls::probe_tools() } else { Vec::new() }, ..QUESTION.into() }
    }

    fn respell(&self, text: &str) -> Option<String> {
        respell(self.tokenizer, text, self.end_tokens).ok()
    }

    /// What the template writes after the question, when `reply` follows it.
    fn render(&self, tools: bool, reply: Message) -> Option<String> {
        let conversation = Self::question(tools).message(reply).variable("add_generation_prompt", false);
        Some(self.template.render(&conversation).ok()?.rsplit_once(QUESTION)?.1.into())
    }

    fn shows_tools(&self) -> Result<()> {
        let prompt = self.template.render(&Self::question(true))?;
        ensure!(
            prompt.contains(calls::PROBE_NAMES[0]),
            Unsupported,
            "the model's chat template has no place for tools"
        );
        Ok(())
    }

    fn thinking(&self) -> Option<Thinking> {
        let reply = Message::assistant(ANSWER).field("reasoning_content", THOUGHT).field("thinking", THOUGHT);
        let rendered = self.render(false, reply).unwrap_or_default();
        // Many templates drop the thinking of earlier turns, and name its markers only to do so.
        let (open, close) = [&rendered, self.template.source()].into_iter().find_map(thinking_pair)?;
        let gap = rendered.split_once(&close).and_then(|(_, after)| after.split_once(ANSWER));
        let gap = gap.map(|(gap, _)| gap).filter(|gap| gap.trim().is_empty()).unwrap_or("\n\n").into();
        let marker = |text| Some(self.respell(text)?.trim().to_owned()).filter(|marker| !marker.is_empty());
        Some(Thinking { open: marker(&open)?, close: marker(&close)?, gap })
    }

    fn calls(&self, thinking: Option<&Thinking>) -> Option<Syntax> {
        let render = |reply| self.respell(&self.render(true, reply)?);
        let answer = render(Message::assistant(ANSWER).field("reasoning_content", ""))?;
        let (before, after) = answer.split_once(ANSWER)?;
        Syntax::learn(|calls| {
            let turn = render(Message { tool_calls: calls, ..Message::assistant("").field("reasoning_content", "") })?;
            let turn = turn.strip_suffix(after).unwrap_or(&turn);
            let shared = crate::marker::shared_start(turn, before);
            // Two tags may begin alike.
            let start = shared.rfind('<').filter(|&at| !shared[at..].contains('>')).unwrap_or(shared.len());
            let thought = thinking.and_then(|thinking| turn[start..].split_once(&thinking.close));
            let turn = thought.map_or(&turn[start..], |(_, calls)| calls);
            Some(turn.split(crate::marker::END).next()?.trim().into())
        })
    }
}

fn thinking_pair(text: &str) -> Option<(String, String)> {
    let is_name =
        |name: &str| name.chars().all(|character| character.is_ascii_alphabetic() || ":_".contains(character));
    let mut names = text.split("</").skip(1).filter_map(|rest| Some(rest.split_once('>')?.0));
    let tags = names.find(|name| name.contains("think") && is_name(name));
    let pair = THINKING_PAIRS.into_iter().find(|(_, close)| text.contains(close));
    tags.map(|name| (format!("<{name}>"), format!("</{name}>")))
        .or(pair.map(|(open, close)| (open.into(), close.into())))
}
