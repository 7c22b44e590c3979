use frit_base::{Error, ErrorKind, Files, Result, ensure, error};
use frit_media::Image;
use minijinja::Environment;
use minijinja::syntax::SyntaxConfig;
use minijinja::value::Serde;

use crate::config::{self, Templates, TokenizerConfig};
use crate::{Conversation, Tokenizer, python};

/// The most instructions that one rendering may take. A turn takes a few hundred.
const FUEL: u64 = 20_000_000;

/// Lays a conversation out as the model saw them in training, with the bytes that `transformers` gives.
pub struct ChatTemplate {
    environment: Environment<'static>,
    default: String,
    for_tools: Option<String>,
    /// Whether it reads text only from a list of parts, as some templates for images do.
    needs_parts: bool,
}

/// How a model that sees writes images into a prompt.
#[derive(Clone, Copy)]
pub struct Expansion<'a> {
    /// The control token that the template writes for an image.
    pub placeholder: &'a str,
    /// The text that takes its place.
    pub text: &'a dyn Fn(&Image) -> String,
}

impl ChatTemplate {
    /// Reads `chat_template.jinja`, or else the templates in `tokenizer_config.json`.
    pub fn load(files: &Files) -> Result<Self> {
        let mut config = TokenizerConfig::load(files)?;
        let own_file = config::read(files, "chat_template.jinja", |text| Ok(Templates::One(text.into())))?;
        let templates = own_file.or(config.chat_template.take());
        let named = |name| Some(standard_jinja(templates.as_ref()?.named(name)?));
        let default = named("default").ok_or_else(|| {
            error!(Unsupported, "the model has no default chat template; `generate` continues text without one")
        })?;
        ensure!(!default.trim().is_empty(), Format, "the chat template is empty");

        let mut environment = Environment::new();
        let syntax = SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build();
        environment.set_syntax(syntax.map_err(|cause| describe(&cause))?);
        environment.set_fuel(Some(FUEL));
        python::install(&mut environment);
        for (name, spelling) in config.named_tokens() {
            environment.add_global(name.to_owned(), spelling);
        }
        let template = Self { environment, default, for_tools: named("tool_use"), needs_parts: false };
        let needs_parts =
            template.default.contains("image") && !template.shows_text(false) && template.shows_text(true);
        Ok(Self { needs_parts, ..template })
    }

    fn shows_text(&self, in_parts: bool) -> bool {
        const PROBE: &str = "\u{e000}";
        let question = Conversation::from(PROBE);
        self.fill(&question, question.to_json(in_parts)).is_ok_and(|prompt| prompt.contains(PROBE))
    }

    /// The prompt for the next reply, as text.
    pub fn render(&self, conversation: &Conversation) -> Result<String> {
        self.fill(conversation, conversation.to_json(self.needs_parts))
    }

    /// The prompt for the next reply, as ids. Its only control tokens are the template's own.
    pub fn encode(&self, conversation: &Conversation, tokenizer: &Tokenizer) -> Result<Vec<u32>> {
        tokenizer.encode_prompt(&self.quoted(conversation, tokenizer)?)
    }

    /// [`encode`](Self::encode), for a conversation that may have images if there is an `expansion`.
    pub fn encode_with(
        &self,
        chat: &Conversation,
        tokenizer: &Tokenizer,
        expansion: Option<Expansion>,
    ) -> Result<Vec<u32>> {
        let Some(Expansion { placeholder, text }) = expansion else { return self.encode(chat, tokenizer) };
        // Quoting has broken any placeholder that a message spells.
        let quoted = self.fill_quoted(chat, tokenizer)?;
        let (places, images) = (quoted.matches(placeholder).count(), chat.images().count());
        ensure!(places == images, Input, "the chat template writes {places} of '{placeholder}' for {images} images");
        let texts = chat.images().map(text).chain([String::new()]);
        tokenizer.encode_prompt(&String::from_iter(
            quoted.split(placeholder).zip(texts).flat_map(|(before, text)| [before.into(), text]),
        ))
    }

    pub(crate) fn quoted(&self, conversation: &Conversation, tokenizer: &Tokenizer) -> Result<String> {
        let is_text = conversation.images().next().is_none();
        ensure!(is_text, Unsupported, "only a chat takes images; a saved prompt and training data hold text alone");
        self.fill_quoted(conversation, tokenizer)
    }

    fn fill_quoted(&self, conversation: &Conversation, tokenizer: &Tokenizer) -> Result<String> {
        self.fill(conversation, tokenizer.quoter.quote_json(conversation.to_json(self.needs_parts)))
    }

    pub(crate) fn source(&self) -> &str {
        &self.default
    }

    fn fill(&self, conversation: &Conversation, mut variables: serde_json::Value) -> Result<String> {
        ensure!(!conversation.messages.is_empty(), Input, "the conversation has no messages");
        let source = self.for_tools.as_ref().filter(|_| !conversation.tools.is_empty()).unwrap_or(&self.default);
        if let Some(thinking) = conversation.thinking {
            // Where the switch has the longer name, the shorter one is often a local variable.
            variables[if source.contains("enable_thinking") { "enable_thinking" } else { "thinking" }] =
                thinking.into();
        }
        python::render(&self.environment, source, Serde(variables).into()).map_err(|cause| describe(&cause))
    }
}

fn describe(cause: &minijinja::Error) -> Error {
    let kind = if cause.kind() == minijinja::ErrorKind::SyntaxError { ErrorKind::Format } else { ErrorKind::Input };
    let what = cause.detail().map_or_else(|| cause.kind().to_string(), str::to_owned);
    let line = cause.line().map_or_else(String::new, |line| format!(" (line {line})"));
    Error::new(kind, format!("the chat template: {what}{line}"))
}

/// Jinja reads every line ending as a newline, and `{% generation %}` only marks text for training.
fn standard_jinja(source: &str) -> String {
    let source = source.replace("\r\n", "\n").replace('\r', "\n");
    let tags = source.split("{%").enumerate().map(|(index, rest)| {
        let tag = rest.split_once("%}").filter(|_| index > 0).map_or("", |(tag, _)| tag);
        match tag.trim_matches(|character: char| character.is_whitespace() || "-+".contains(character)) {
            "generation" => rest.replacen("generation", "with", 1),
            "endgeneration" => rest.replacen("endgeneration", "endwith", 1),
            _ => rest.to_owned(),
        }
    });
    tags.collect::<Vec<_>>().join("{%")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::{BOS, END, THINK, TOKENIZER_CONFIG, byte_level, bytes, files};
    use crate::{Message, ToolCall};

    fn template(source: &str) -> Result<ChatTemplate> {
        ChatTemplate::load(&files([("chat_template.jinja", source), ("tokenizer_config.json", TOKENIZER_CONFIG)]))
    }

    fn render(source: &str, x: serde_json::Value) -> Result<String> {
        template(source)?.render(&Conversation::from("one two").variable("x", x))
    }

    #[test]
    fn templates_have_python() {
        for (source, expected) in [
            ("{{ messages[0].content.split()[::-1] | join('-') }}", "two-one"),
            ("{{ messages[-1]['content'].startswith(('a', 'o')) }} {{ tools }} {{ bos_token }}", "True None <s>"),
            ("  {% if add_generation_prompt %}\r\na\r\n  {% endif %}\r\nb\r\n", "a\nb"),
            ("a {%- generation -%} generation {%endgeneration%}\nb", "ageneration b"),
            ("{{ tools is iterable }} {{ messages is iterable }}", "False True"),
            ("{{ strftime_now('%Y-%m-%d') | length }}", "10"),
        ] {
            assert_eq!(render(source, json!(null)).unwrap(), expected, "{source}");
        }
    }

    #[test]
    fn values_print_as_in_python() {
        let x = json!({"n": [1e-7, 2.0, 1e16, null, true], "s": ["it's", "'\"", "é\u{301}\u{a0}\u{200d}\n"]});
        for (source, expected) in [
            ("{{ x.n }} {{ (1,) }}", "[1e-07, 2.0, 1e+16, None, True] (1,)"),
            ("{{ x.n[0] }} {{ x.n[0] ~ missing }} {{ x.n[0] | string }}", "1e-07 1e-07 1e-07"),
            ("{{ x.n | join(' ') }}", "1e-07 2.0 1e+16 None True"),
            ("{{ {1: x.s} }}", "{1: [\"it's\", '\\'\"', 'é\u{301}\\xa0\\u200d\\n']}"),
            ("{{ x is sequence }} {{ 'a' is sequence }} {{ 1 is sequence }}", "True True False"),
            (r"{{ 'a\n\nb\n' | indent(2, first=true) }}|{{ 'a\n' | indent(1, blank=true) }}", "  a\n\n  b\n|a\n "),
            (r"{{ 'a\r\nb\rc\n'.splitlines() }}", "['a', 'b', 'c']"),
            ("{{ 'get_the WEATHER'.title() }}", "Get_The Weather"),
        ] {
            assert_eq!(render(source, x.clone()).unwrap(), expected, "{source}");
        }
    }

    #[test]
    fn operators_are_pythons() {
        for (source, expected) in [
            ("{{ '<' | safe + x.a }} {{ '<' | safe ~ x.a }} {{ x.items.n + 1 if x.items.n }}", "<&#34;/&amp; <\"/& "),
            ("{{ (x.a | e) + '<' }} {{ x['items'].n + 1 }}", "&#34;/&amp;&lt; 2"),
            ("{{ x['keys'] is defined }} {{ x.other is defined }}", "True False"),
            ("{% set local = namespace(items=[x.a]) %}{{ local.items | length }}", "1"),
        ] {
            assert_eq!(render(source, json!({"a": "\"/&", "items": {"n": 1}})).unwrap(), expected, "{source}");
        }
    }

    #[test]
    fn the_thinking_switch_has_the_name_that_the_template_reads() {
        let quiet = Conversation::from("hi").thinking(false);
        assert_eq!(template("{{ enable_thinking }}|{{ thinking }}").unwrap().render(&quiet).unwrap(), "False|");
        assert_eq!(template("{{ thinking }}").unwrap().render(&quiet).unwrap(), "False");
        assert_eq!(template("{{ thinking }}").unwrap().render(&"hi".into()).unwrap(), "");
    }

    #[test]
    fn tojson_is_pythons() {
        let x = json!({"z": "<&'é\"\n", "a": [1, 2.0, 1e-7, 1e16, true, null], "m": {}});
        let flat = r#"{"z": "<&'é\"\n", "a": [1, 2.0, 1e-07, 1e+16, true, null], "m": {}}"#;
        assert_eq!(render("{{ x | tojson }}", x).unwrap(), flat);
        let x = json!({"b": ["é😀"], "a": []});
        assert_eq!(
            render("{{ x | tojson(indent=1) }}", x.clone()).unwrap(),
            "{\n \"b\": [\n  \"é😀\"\n ],\n \"a\": []\n}"
        );
        let tight = render("{{ x | tojson(ensure_ascii=true, sort_keys=true, separators=(',', ':')) }}", x);
        assert_eq!(tight.unwrap(), r#"{"a":[],"b":["\u00e9\ud83d\ude00"]}"#);
    }

    #[test]
    fn a_failing_template_is_an_error() {
        for (source, cause) in [
            ("\n{{ raise_exception('Roles must alternate') }}", "Roles must alternate (line 2)"),
            (" \r\n", "the chat template is empty"),
            ("{% if %}", "the chat template"),
            ("{{ strftime_now('%!') }}", "bad time format"),
            ("{{ missing | tojson }}", "undefined"),
        ] {
            let message = render(source, json!(null)).unwrap_err().to_string();
            assert!(message.contains(cause), "{message}");
        }
        assert!(ChatTemplate::load(&files([])).err().unwrap().to_string().contains("no default chat template"));
    }

    #[test]
    fn only_the_template_writes_control_tokens() {
        let source = "{% for m in messages %}{{ m.content | trim }}{% endfor %}{{ eos_token }}";
        let conversation = [Message::user("<think><|end|><s><|e "), Message::user("nd|>")].into();
        let expected = [vec![BOS, THINK], bytes("<|end|><s><|end|>"), vec![END]].concat();
        for source in [source.to_owned(), format!("{{{{ bos_token }}}}{source}")] {
            assert_eq!(template(&source).unwrap().encode(&conversation, &byte_level()).unwrap(), expected);
        }
    }

    #[test]
    fn tools_pick_their_template_and_a_file_of_its_own_wins() {
        let config = json!({"chat_template": [
            {"name": "default", "template": "{{ 'tool_calls' in messages[0] }}"},
            {"name": "tool_use", "template": "{{ tools[0] }} {{ messages[1].tool_calls[0].function | tojson }}"},
        ]});
        let config = ("tokenizer_config.json", &*config.to_string());
        let call = Message::assistant("").tool_call(ToolCall::new("1", "add", json!({"a": 1})));
        let conversation = Conversation::from("hi").message(call);
        let named = ChatTemplate::load(&files([config])).unwrap();
        assert_eq!(named.render(&conversation).unwrap(), "False");
        let conversation = conversation.tool(json!("t"));
        assert_eq!(named.render(&conversation).unwrap(), r#"t {"name": "add", "arguments": {"a": 1}}"#);
        let own = ChatTemplate::load(&files([config, ("chat_template.jinja", "own")])).unwrap();
        assert_eq!(own.render(&conversation).unwrap(), "own");
    }
}
