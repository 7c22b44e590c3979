//! Python's meaning for `~`, `+` and the lookup of a dict's method.
//!
//! minijinja has no hook for operators, so their instructions are exchanged for calls of filters.

use std::sync::Arc;

use minijinja::machinery::{self, CompiledTemplate, Instruction, Instructions, TemplateConfig};
use minijinja::value::ValueKind;
use minijinja::{AutoEscape, Environment, Error, State, Value, context};

use super::write::str;
use super::{escape, invalid};

/// JSON Schema has a key `items`, so templates do run into these names. Each is also a filter.
const DICT_METHODS: [&str; 5] = [".items", ".keys", ".values", ".get", ".copy"];
/// Has a filter looked up by its name at each call.
const NO_SLOT: u8 = u8::MAX;

pub(super) fn install(environment: &mut Environment<'_>) {
    environment.add_filter("~", |left: &Value, right: &Value| Ok::<_, Error>([str(left)?, str(right)?].concat()));
    environment.add_filter("+", add);
    // `dict.name` prefers the method, and `dict['name']` the item.
    for filter in DICT_METHODS {
        let attribute = move |value: &Value| method_of(value).map_or_else(|| value.get_attr(&filter[1..]), Ok);
        environment.add_filter(filter, attribute);
    }
    environment.add_filter("[]", |value: &Value, key: &Value| {
        value.get_item(key).map(|item| method_of(value).filter(|_| item.is_undefined()).unwrap_or(item))
    });
}

pub(crate) fn render(environment: &Environment<'_>, source: &str, variables: Value) -> Result<String, Error> {
    let config = TemplateConfig {
        syntax_config: environment.syntax().clone(),
        default_auto_escape: Arc::new(|_| AutoEscape::None),
    };
    let CompiledTemplate { mut instructions, blocks, .. } = CompiledTemplate::new("chat", source, &config)?;
    exchange_operators(&mut instructions);
    let mut text = String::new();
    let output = &mut machinery::make_string_output(&mut text);
    machinery::eval(environment, &instructions, variables, &blocks, output, AutoEscape::None)?;
    Ok(text)
}

fn exchange_operators(instructions: &mut Instructions<'_>) {
    let has_markup = (0..)
        .map_while(|at| instructions.get(at))
        .any(|instruction| matches!(instruction, Instruction::ApplyFilter("safe" | "escape" | "e", ..)));
    let dict_method = |name: &str| DICT_METHODS.into_iter().find(|filter| filter[1..] == *name);
    let mut after_method_name = false;
    for at in 0.. {
        let Some(instruction) = instructions.get_mut(at) else { break };
        let call = match instruction {
            Instruction::StringConcat => Some(("~", 2)),
            Instruction::Add if has_markup => Some(("+", 2)),
            Instruction::GetAttr(name) => dict_method(name).map(|filter| (filter, 1)),
            Instruction::GetItem if after_method_name => Some(("[]", 2)),
            _ => None,
        };
        after_method_name =
            matches!(instruction, Instruction::LoadConst(key) if key.as_str().and_then(dict_method).is_some());
        if let Some((filter, arguments)) = call {
            *instruction = Instruction::ApplyFilter(filter, Some(arguments), NO_SLOT);
        }
    }
}

/// A string marked `safe` escapes the one that is added to it, even though nothing else is escaped.
fn add(state: &State, left: &Value, right: &Value) -> Result<Value, Error> {
    match (left.as_str(), right.as_str()) {
        (Some(_), Some(_)) if left.is_safe() || right.is_safe() => {
            Ok(Value::from_safe_string(format!("{}{}", escape(left)?, escape(right)?)))
        }
        (Some(left), Some(right)) => Ok([left, right].concat().into()),
        _ => state.env().compile_expression("a + b")?.eval(context!(a => left.clone(), b => right.clone())),
    }
}

/// A dict's method as a value: it is defined and true, and has no attributes.
fn method_of(value: &Value) -> Option<Value> {
    let is_dict = value.kind() == ValueKind::Map && !value.as_object()?.type_name().ends_with("Namespace");
    is_dict.then(|| Value::from_function(|| Err::<Value, _>(invalid("a dict's method cannot be called later".into()))))
}
