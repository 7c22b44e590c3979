use std::collections::HashMap;
use std::path::Path;

use frit_base::{Context, Result, bail, ensure, files};
use frit_media::Image;
use serde_json::{Map, Value, json};

use crate::config::parse_json;
use crate::content::{self, PartReader};

const ROLES: [&str; 5] = ["system", "developer", "user", "assistant", "tool"];

/// One turn of a [`Conversation`].
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Message {
    /// Who speaks: `system`, `user`, `assistant` or `tool`.
    pub role: String,
    /// What is said.
    pub content: String,
    /// What is shown, in order, each after so many bytes of the content.
    #[doc(hidden)]
    pub images: Vec<(usize, Image)>,
    /// The tools that an assistant calls in this turn.
    pub tool_calls: Vec<ToolCall>,
    /// Further fields for the chat template, such as `tool_call_id` or `reasoning_content`. One that has
    /// the name of a field above takes its place.
    pub fields: Map<String, Value>,
}

impl Message {
    /// A turn in any role that the model's template knows.
    pub fn new(role: impl Into<String>, content: impl Into<String>) -> Self {
        Self {
            role: role.into(),
            content: content.into(),
            images: Vec::new(),
            tool_calls: Vec::new(),
            fields: Map::new(),
        }
    }

    /// Instructions that govern the conversation.
    pub fn system(content: impl Into<String>) -> Self {
        Self::new("system", content)
    }

    /// What the user says.
    pub fn user(content: impl Into<String>) -> Self {
        Self::new("user", content)
    }

    /// An earlier reply of the model.
    pub fn assistant(content: impl Into<String>) -> Self {
        Self::new("assistant", content)
    }

    /// Adds an image after what has been said so far.
    #[must_use]
    pub fn image(mut self, image: Image) -> Self {
        self.images.push((self.content.len(), image));
        self
    }

    /// Adds text after the images so far.
    #[must_use]
    pub fn text(mut self, text: impl AsRef<str>) -> Self {
        self.content += text.as_ref();
        self
    }

    /// Adds a call of a tool.
    #[must_use]
    pub fn tool_call(mut self, call: ToolCall) -> Self {
        self.tool_calls.push(call);
        self
    }

    /// Sets one of [`fields`](Self::fields).
    #[must_use]
    pub fn field(mut self, name: impl Into<String>, value: impl Into<Value>) -> Self {
        self.fields.insert(name.into(), value.into());
        self
    }

    fn from_json(message: Value, reader: &mut PartReader) -> Result<Self> {
        let Value::Object(mut fields) = message else { bail!(Format, "not an object with a role and content") };
        let Some(Value::String(role)) = fields.shift_remove("role") else { bail!(Format, "has no \"role\"") };
        ensure!(fields.contains_key("content") || fields.contains_key("tool_calls"), Format, "has no \"content\"");
        // Most templates would leave out the turn of a `User` without a word.
        let role = ROLES.into_iter().find(|usual| usual.eq_ignore_ascii_case(role.trim())).unwrap_or(&role);
        // Clients send back the empty fields of a reply, and templates ask only whether a key is there.
        fields.retain(|name, value| !value.is_null() && (name != "tool_calls" || *value != json!([])));
        let said = match fields.get("content") {
            Some(Value::Array(parts)) => Some(reader.read(parts, Self::new(role, ""))?),
            other => other.and_then(Value::as_str).map(|text| Self::new(role, text)),
        };
        if said.is_some() {
            fields.shift_remove("content");
        }
        for call in fields.get_mut("tool_calls").and_then(Value::as_array_mut).into_iter().flatten() {
            if let Some(arguments) = call.pointer_mut("/function/arguments")
                && let Some(text) = arguments.as_str()
            {
                *arguments =
                    parse_json(if text.trim().is_empty() { "{}" } else { text }).at(|| "a call's arguments")?;
            }
        }
        Ok(Self { fields, ..said.unwrap_or_else(|| Self::new(role, "")) })
    }

    fn to_json(&self, in_parts: bool) -> Value {
        let in_parts = in_parts || !self.images.is_empty();
        let mut message = Map::new();
        message.insert("role".into(), json!(self.role));
        message.insert("content".into(), if in_parts { content::parts(self) } else { json!(self.content) });
        // Templates ask whether the key is there, not whether the list is empty.
        if !self.tool_calls.is_empty() {
            message.insert("tool_calls".into(), self.tool_calls.iter().map(ToolCall::to_json).collect());
        }
        message.extend(self.fields.clone());
        message.into()
    }
}

/// An assistant's call of a function.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct ToolCall {
    /// What the tool's answer refers to the call by.
    pub id: String,
    /// The function.
    pub name: String,
    /// Its arguments, as a JSON object.
    pub arguments: Value,
}

impl ToolCall {
    /// A call of the function `name`.
    pub fn new(id: impl Into<String>, name: impl Into<String>, arguments: Value) -> Self {
        Self { id: id.into(), name: name.into(), arguments }
    }

    fn to_json(&self) -> Value {
        json!({"id": self.id, "type": "function", "function": {"name": self.name, "arguments": self.arguments}})
    }
}

/// What a model is asked to reply to. A string converts to a conversation of one user's turn.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Conversation {
    /// The turns so far.
    pub messages: Vec<Message>,
    /// The tools on offer, each as `{"type": "function", "function": {...}}`.
    pub tools: Vec<Value>,
    /// Whether the model is to reason before it replies, if its template has such a switch.
    pub thinking: Option<bool>,
    /// Further variables for the chat template, such as `reasoning_effort`.
    pub variables: Map<String, Value>,
}

impl Conversation {
    /// Reads a file in the form of [`from_json`](Self::from_json).
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        read_json(path.as_ref(), Self::from_json)
    }

    /// Offers the tools in a JSON file: a list of them, an object with that list as `tools`, or one tool.
    pub fn read_tools(mut self, path: impl AsRef<Path>) -> Result<Self> {
        self.tools.extend(read_json(path.as_ref(), |json| tools(json.get("tools").cloned().unwrap_or(json)))?);
        Ok(self)
    }

    /// Reads a list of messages, or an object with `messages`, `tools` and further variables.
    ///
    /// OpenAI's form becomes the one that templates expect: arguments in a string are parsed, parts of text are
    /// joined by line breaks, and null fields are left out. All but a message's role and text is kept in
    /// [`Message::fields`], tool calls too. An `image_url` part must hold its file in a `data:` URL. There may be 32
    /// of them, with as many pixels together as one image may have.
    pub fn from_json(json: Value) -> Result<Self> {
        let (messages, mut variables) = match json {
            Value::Object(mut variables) => (variables.shift_remove("messages"), variables),
            messages => (Some(messages), Map::new()),
        };
        let Some(Value::Array(messages)) = messages else { bail!(Format, "has no list of messages") };
        let mut reader = PartReader::default();
        let read = |(message, number)| Message::from_json(message, &mut reader).at(|| format!("message {number}"));
        let mut messages = messages.into_iter().zip(1..).map(read).collect::<Result<Vec<_>>>()?;
        name_results(&mut messages);
        let tools = variables.shift_remove("tools").filter(|tools| !tools.is_null()).map(tools).transpose()?;
        Ok(Self { messages, tools: tools.unwrap_or_default(), thinking: None, variables })
    }

    /// Adds a turn.
    #[must_use]
    pub fn message(mut self, message: Message) -> Self {
        self.messages.push(message);
        self
    }

    /// Offers a tool.
    #[must_use]
    pub fn tool(mut self, tool: Value) -> Self {
        self.tools.push(tool);
        self
    }

    /// Sets [`thinking`](Self#structfield.thinking).
    #[must_use]
    pub fn thinking(mut self, thinking: bool) -> Self {
        self.thinking = Some(thinking);
        self
    }

    /// Sets one of [`variables`](Self::variables).
    #[must_use]
    pub fn variable(mut self, name: impl Into<String>, value: impl Into<Value>) -> Self {
        self.variables.insert(name.into(), value.into());
        self
    }

    /// The images of all turns, in order.
    pub fn images(&self) -> impl Iterator<Item = &Image> {
        self.messages.iter().flat_map(|message| &message.images).map(|(_, image)| image)
    }

    /// The variables that a template sees, as `transformers` names them. Text alone is a string, unless `in_parts`.
    pub(crate) fn to_json(&self, in_parts: bool) -> Value {
        let mut variables = json!({
            "messages": self.messages.iter().map(|message| message.to_json(in_parts)).collect::<Value>(),
            "tools": (!self.tools.is_empty()).then_some(&self.tools),
            "documents": null,
            "add_generation_prompt": true,
        });
        for (name, value) in &self.variables {
            variables[name] = value.clone();
        }
        variables
    }
}

/// Some templates label a tool's result with its name, where OpenAI's form has only the call's id.
fn name_results(messages: &mut [Message]) {
    let mut names = HashMap::new();
    for Message { fields, .. } in messages {
        for call in fields.get("tool_calls").and_then(Value::as_array).into_iter().flatten() {
            names.extend(call["id"].as_str().map(str::to_owned).zip(call.pointer("/function/name").cloned()));
        }
        if let Some(name) = fields.get("tool_call_id").and_then(|id| names.get(id.as_str()?)) {
            fields.entry("name").or_insert(name.clone());
        }
    }
}

fn read_json<T>(path: &Path, read: impl FnOnce(Value) -> Result<T>) -> Result<T> {
    // Not mapped, so that it may be a pipe.
    let bytes = std::fs::read(path).at(|| path.display())?;
    files::text(&bytes).and_then(parse_json).and_then(read).at(|| path.display())
}

fn tools(json: Value) -> Result<Vec<Value>> {
    let tools = match json {
        Value::Array(tools) => tools,
        tool => vec![tool],
    };
    if let Some(index) = tools.iter().position(|tool| !tool["type"].is_string() && !tool["name"].is_string()) {
        bail!(Format, r#"tool {} is not of the form {{"type": "function", "function": {{...}}}}"#, index + 1);
    }
    Ok(tools)
}

impl From<Vec<Message>> for Conversation {
    fn from(messages: Vec<Message>) -> Self {
        Self { messages, ..Self::default() }
    }
}

impl<const N: usize> From<[Message; N]> for Conversation {
    fn from(messages: [Message; N]) -> Self {
        Vec::from(messages).into()
    }
}

impl From<&str> for Conversation {
    fn from(question: &str) -> Self {
        [Message::user(question)].into()
    }
}

impl From<&Self> for Conversation {
    fn from(conversation: &Self) -> Self {
        conversation.clone()
    }
}
