//! A finished conversation, as the prompts that a model was given and the replies that it wrote.

use frit_base::{Context, Result};
use serde_json::Value;

use crate::{Conversation, Message, Text};

/// No real reply starts with this character of private use.
const OTHER_REPLY: &str = "\u{e000}";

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
        let counts = |message: &Message| message.fields.get("weight").and_then(Value::as_f64) != Some(0.0);
        let turns = chat.messages.iter().enumerate().skip(1);
        turns
            .filter(move |(_, message)| message.role == "assistant" && counts(message))
            .map(move |(turn, _)| self.exchange(chat, turn).at(|| format!("message {}", turn + 1)))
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
            false => shared_len(&whole, &write(&[&Message::assistant(OTHER_REPLY)])?),
        };
        let (before, ids) = (tokenizer.encode_prompt(&whole[..start])?, tokenizer.encode_prompt(&whole)?);
        let mut reply = match ids.strip_prefix(&*before) {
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
        Ok(Exchange {
            prompt: if whole[..start] == prompt { before } else { tokenizer.encode_prompt(&prompt)? },
            reply,
        })
    }
}

/// The bytes of the characters that two texts start with alike.
fn shared_len(a: &str, b: &str) -> usize {
    a.chars().zip(b.chars()).take_while(|(a, b)| a == b).map(|(a, _)| a.len_utf8()).sum()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{BOS, END, TOKENIZER_CONFIG, byte_level_json, bytes, files};

    fn exchanges(template: &str, chat: impl Into<Conversation>) -> Vec<Exchange> {
        let (tokenizer, config) =
            (("tokenizer.json", &*byte_level_json()), ("tokenizer_config.json", TOKENIZER_CONFIG));
        Text::new(files([tokenizer, config, ("chat_template.jinja", template)]))
            .exchanges(&chat.into())
            .collect::<Result<_>>()
            .unwrap()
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
    fn the_prompt_is_a_chats_even_if_the_finished_turn_looks_different() {
        let chat = [Message::user("q"), Message::assistant("r")];
        let template = "{% for m in messages %}[{{ m.content }}<|end|>{% endfor %}{{ '(' if add_generation_prompt }}";
        assert_eq!(exchanges(template, chat.clone()), [exchange(&[bytes("[q"), vec![END], bytes("(")], "r")]);
        let open = "{% for m in messages %}{{ '<|end|>' if m.role == 'user' }}{{ m.content }}{% endfor %}";
        assert_eq!(exchanges(open, chat), [exchange(&[vec![END], bytes("q")], "r")]);
    }
}
