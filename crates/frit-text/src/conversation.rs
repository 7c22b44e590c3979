use serde_json::{Map, Value, json};

/// One turn of a [`Conversation`].
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Message {
    /// Who speaks: `system`, `user`, `assistant` or `tool`.
    pub role: String,
    /// What is said.
    pub content: String,
    /// The tools that an assistant calls in this turn.
    pub tool_calls: Vec<ToolCall>,
    /// Further fields for the chat template, such as `tool_call_id` or `reasoning_content`.
    pub fields: Map<String, Value>,
}

impl Message {
    /// A turn in any role that the model's template knows.
    pub fn new(role: impl Into<String>, content: impl Into<String>) -> Self {
        Self { role: role.into(), content: content.into(), tool_calls: Vec::new(), fields: Map::new() }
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

    fn to_json(&self) -> Value {
        let mut message = Map::new();
        message.insert("role".into(), json!(self.role));
        message.insert("content".into(), json!(self.content));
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
    /// Further variables for the chat template, such as `enable_thinking`.
    pub variables: Map<String, Value>,
}

impl Conversation {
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

    /// Sets one of [`variables`](Self::variables).
    #[must_use]
    pub fn variable(mut self, name: impl Into<String>, value: impl Into<Value>) -> Self {
        self.variables.insert(name.into(), value.into());
        self
    }

    /// The variables that a template sees, as `transformers` names them.
    pub(crate) fn to_json(&self) -> Value {
        let mut variables = json!({
            "messages": self.messages.iter().map(Message::to_json).collect::<Value>(),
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
