//! Reads a given reply as if a model wrote it, for `oracles/test_tools.py`.
//!
//! Standard input is a JSON object with the model's `files`, a `conversation` and the `ids` of the reply.

use std::collections::{BTreeMap, VecDeque};

use frit_base::{Bytes, Result, ensure};
use frit_text::{Conversation, Piece, Shape, Text, ToolChoice};
use serde_json::{Value, json};

#[derive(serde::Deserialize)]
struct Case {
    files: BTreeMap<String, String>,
    conversation: Value,
    ids: Vec<u32>,
}

/// The calls in the reply, in OpenAI's form, and its text.
fn replay(case: &Case, tool_choice: ToolChoice) -> Result<Value> {
    let files = case.files.iter().map(|(name, text)| (name.clone(), Bytes::from(text.clone()).into()));
    let conversation = Conversation::from_json(case.conversation.clone())?;
    let mut plan = Text::new(files.collect()).plan_chat(&conversation, &Shape { tool_choice, ..Shape::default() })?;
    let (mut constraint, mut pieces) = (plan.constraint.expect("tools are on offer"), VecDeque::new());
    for (at, &id) in case.ids.iter().enumerate() {
        let mut logits = vec![0.0; 1024];
        constraint.mask(&mut logits)?;
        ensure!(logits[id as usize] == 0.0, Input, "token {at} is not allowed");
        if plan.end_tokens.contains(&id) {
            break;
        }
        constraint.accept(id)?;
        plan.reader.push(id, &mut pieces);
    }
    plan.reader.finish(&mut pieces);
    let (mut text, mut calls) = (String::new(), Vec::new());
    for piece in pieces {
        match piece {
            Piece::Text(more) => text += &more,
            Piece::ToolCall(call) => calls.push(json!({"id": call.id, "type": "function",
                "function": {"name": call.name, "arguments": call.arguments.to_string()}})),
            _ => {}
        }
    }
    Ok(json!({"role": "assistant", "content": (!text.is_empty()).then_some(text), "tool_calls": calls}))
}

fn main() -> serde_json::Result<()> {
    let case = serde_json::from_reader(std::io::stdin().lock())?;
    let run = |choice| replay(&case, choice).unwrap_or_else(|error| json!({"error": error.to_string()}));
    println!("{}", json!([run(ToolChoice::Auto), run(ToolChoice::Required)]));
    Ok(())
}
