//! A finished conversation, as the prompts that a model was given and the replies that it wrote.

use frit_base::{Context, Result, bail, ensure};
use serde_json::Value;

use crate::marker::shared_start;
use crate::{Conversation, Message, Text, Tokenizer};

/// No real reply starts with this character of private use.
const OTHER_REPLY: &str = "\u{e000}";
const REASONING: &str = "reasoning_content";
const THINK: &str = "<think>";
const END_THINK: &str = "</think>";

/// One turn of the assistant.
#[derive(Clone, Debug, PartialEq)]
pub struct Exchange {
    /// The tokens that a chat would go on from.
    pub prompt: Vec<u32>,
    /// The tokens of the reply, up to and with the one that ends it.
    pub reply: Vec<u32>,
}

impl Text {
    /// The assistant's turns, but for one that opens the conversation and those whose `weight` is 0.
    pub fn exchanges<'a>(&'a self, chat: &'a Conversation) -> impl Iterator<Item = Result<Exchange>> + 'a {
        chat.messages.iter().enumerate().filter_map(move |(turn, message)| {
            let is_learnt = counts(message).map(|counts| counts && turn > 0 && message.role == "assistant");
            let exchange = is_learnt.and_then(|is_learnt| is_learnt.then(|| self.exchange(chat, turn)).transpose());
            exchange.at(|| format!("message {}", turn + 1)).transpose()
        })
    }

    fn exchange(&self, chat: &Conversation, turn: usize) -> Result<Exchange> {
        let (template, tokenizer, ends) = (self.template()?, self.tokenizer()?, self.end_tokens()?);
        let write = |more: &[&Message]| {
            let messages = chat.messages[..turn].iter().chain(more.iter().copied()).cloned().collect();
            let (tools, variables) = (chat.tools.clone(), chat.variables.clone());
            let chat = Conversation { messages, tools, variables, thinking: chat.thinking };
            template.quoted(&chat.variable("add_generation_prompt", more.is_empty()), tokenizer)
        };
        let (prompt, whole) = (write(&[])?, write(&[&chat.messages[turn]])?);
        // Some templates lay out a turn that is over differently from one that is to come.
        let start = match whole.starts_with(&prompt) {
            true => prompt.len(),
            false => shared_start(&whole, &write(&[&Message::assistant(OTHER_REPLY)])?).len(),
        };
        let (before, ids) = (tokenizer.encode_prompt(&whole[..start])?, tokenizer.encode_prompt(&whole)?);
        let mut reply = match ids.strip_prefix(&*before) {
            // The prompt opens a thought, which the template leaves out of a turn that is over.
            _ if whole[..start] != prompt
                && prompt.trim_end().ends_with(THINK)
                && !whole[start..].contains(END_THINK) =>
            {
                tokenizer.encode_quoted(&(thought(&chat.messages[turn], tokenizer) + &whole[start..]), false)?
            }
            Some(reply) => reply.to_vec(),
            // A token spans the border, which one that is generated cannot.
            None => tokenizer.encode_quoted(&whole[start..], false)?,
        };
        if let Some(end) = reply.iter().position(|id| ends.contains(id)) {
            reply.truncate(end + 1);
        } else {
            // Then it is the opening of the next turn that ends this one.
            let user = Message::user("");
            let longer = write(&[&chat.messages[turn], chat.messages.get(turn + 1).unwrap_or(&user)])?;
            let next = tokenizer.encode_prompt(&longer)?.get(ids.len()).copied();
            reply.extend(next.filter(|id| ends.contains(id)).or(tokenizer.end_token()).or(ends.first().copied()));
        }
        check_whole(&chat.messages[turn], &reply, tokenizer)?;
        Ok(Exchange {
            prompt: if whole[..start] == prompt { before } else { tokenizer.encode_prompt(&prompt)? },
            reply,
        })
    }
}

fn counts(message: &Message) -> Result<bool> {
    match message.fields.get("weight") {
        None => Ok(true),
        Some(weight) if matches!(weight.as_f64(), Some(0.0 | 1.0)) => Ok(weight.as_f64() == Some(1.0)),
        Some(weight) => bail!(Input, "its weight must be the number 0 or 1, not {weight}"),
    }
}

fn reasoning(message: &Message) -> &str {
    message.fields.get(REASONING).and_then(Value::as_str).unwrap_or_default()
}

/// What a reply has between an open thought and its answer, quoted.
fn thought(message: &Message, tokenizer: &Tokenizer) -> String {
    match message.content.rsplit_once(END_THINK) {
        Some((thought, _)) => {
            tokenizer.quoter.quote(thought.trim_start().trim_start_matches(THINK).trim_start()) + END_THINK
        }
        None => format!("{}\n{END_THINK}\n\n", tokenizer.quoter.quote(reasoning(message).trim())),
    }
}

/// Refuses a `reply` that lacks some of what `message` says. A template may move the spaces and a thought's tags.
fn check_whole(message: &Message, reply: &[u32], tokenizer: &Tokenizer) -> Result<()> {
    let spellings = tokenizer.spellings()?;
    let letters = |ids: &[u32]| spellings.decode(ids).replace(char::is_whitespace, "");
    let learnt = letters(reply);
    for (field, text) in [("content", &*message.content), (REASONING, reasoning(message))] {
        for part in text.split(THINK).flat_map(|part| part.split(END_THINK)) {
            let part = letters(&tokenizer.encode_quoted(&tokenizer.quoter.quote(part), false)?);
            ensure!(
                learnt.contains(&part),
                Input,
                "the chat template leaves out some of its {field}, which would not be learnt"
            );
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{BOS, END, THINK, TOKENIZER_CONFIG, byte_level_json, bytes, files};

    fn exchanges(template: &str, chat: impl Into<Conversation>) -> Vec<Exchange> {
        read(template, chat).unwrap()
    }

    fn read(template: &str, chat: impl Into<Conversation>) -> Result<Vec<Exchange>> {
        let (tokenizer, config) =
            (("tokenizer.json", &*byte_level_json()), ("tokenizer_config.json", TOKENIZER_CONFIG));
        Text::new(files([tokenizer, config, ("chat_template.jinja", template)])).exchanges(&chat.into()).collect()
    }

    fn exchange(prompt: &[Vec<u32>], reply: &str) -> Exchange {
        Exchange { prompt: [vec![BOS], prompt.concat()].concat(), reply: [bytes(reply), vec![END]].concat() }
    }

    #[test]
    fn a_reply_runs_to_its_end_token_and_control_tokens_stay_text() {
        let template = "{% for m in messages %}{{ m.role[0] }}:{{ m.content }}<|end|>;{% endfor %}\
            {{ 'a:' if add_generation_prompt }}";
        let unwanted = Message::assistant("no").field("weight", 0);
        let chat = [Message::user("<|end|>"), unwanted, Message::user("?"), Message::assistant("<s><|end|>.")];
        let prompt = [bytes("u:<|end|>"), vec![END], bytes(";a:no"), vec![END], bytes(";u:?"), vec![END], bytes(";a:")];
        assert_eq!(exchanges(template, chat), [exchange(&prompt, "<s><|end|>.")]);
    }

    #[test]
    fn a_thought_that_the_template_drops_is_learnt_or_refused() {
        let turns = "{% for m in messages %}[{{ m.content.split('</think>')[-1] }}<|end|>{% endfor %}";
        let [open, plain] = ["[<think>\\n", "["].map(|it| format!("{turns}{{{{ '{it}' if add_generation_prompt }}}}"));
        let chat = |reply: &Message| [Message::user("q"), reply.clone()];
        let inline = Message::assistant("<think>\nhm\n</think>\n\nr");
        let apart = Message::assistant("r").field(REASONING, "hm");
        for (reply, thought) in [(&inline, "hm"), (&apart, "hm"), (&Message::assistant("r"), "")] {
            let prompt = [bytes("[q"), vec![END], bytes("["), vec![THINK], bytes("\n")];
            assert_eq!(exchanges(&open, chat(reply)), [exchange(&prompt, &format!("{thought}\n</think>\n\nr"))]);
        }
        for (reply, field) in [(&inline, "content"), (&apart, REASONING)] {
            let error = read(&plain, chat(reply)).unwrap_err().to_string();
            assert!(error.contains(&format!("message 2: the chat template leaves out some of its {field}")), "{error}");
        }
    }

    #[test]
    fn the_prompt_is_a_chats_even_if_the_finished_turn_looks_different() {
        let chat = [Message::user("q"), Message::assistant("r")];
        let template = "{% for m in messages %}[{{ m.content }}<|end|>{% endfor %}{{ '(' if add_generation_prompt }}";
        assert_eq!(exchanges(template, chat.clone()), [exchange(&[bytes("[q"), vec![END], bytes("(")], "r")]);
        let open = "{% for m in messages %}{{ '<|end|>' if m.role == 'user' }}{{ m.content }}{% endfor %}";
        assert_eq!(exchanges(open, chat), [exchange(&[vec![END], bytes("q")], "r")]);
    }
}
