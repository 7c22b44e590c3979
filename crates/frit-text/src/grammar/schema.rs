//! JSON Schemas on their way into a grammar.

use frit_base::{Result, bail, ensure};
use serde_json::{Value, json};

const MAX_BYTES: usize = 256 << 10;
const MAX_DEPTH: usize = 64;
const MAX_OBJECTS: usize = 4096;
/// One space, or a line break and an indent. With no bound, a small model may never write anything else.
const WHITESPACE: &str = r" |\n[ \t]{0,20}";

/// The keywords that can make a value invalid. The standard has all others be annotations.
const ASSERTIONS: &str = "$dynamicRef $recursiveRef $ref additionalItems additionalProperties allOf anyOf const contains \
    dependencies dependentRequired dependentSchemas else enum exclusiveMaximum exclusiveMinimum format if items \
    maxContains maxItems maxLength maxProperties maximum minContains minItems minLength minProperties minimum \
    multipleOf not oneOf pattern patternProperties prefixItems properties propertyNames required then type \
    unevaluatedItems unevaluatedProperties uniqueItems";

pub(crate) fn asserts(keyword: &str) -> bool {
    ASSERTIONS.split(' ').any(|assertion| assertion == keyword)
}

/// Refuses a schema that asserts anything but `keywords`.
pub(crate) fn only(schema: &Value, keywords: &[&str]) -> Result<()> {
    let mut present = schema.as_object().into_iter().flat_map(|schema| schema.keys());
    match present.find(|keyword| asserts(keyword) && !keywords.contains(&keyword.as_str())) {
        Some(keyword) => {
            bail!(Input, "the keyword {keyword:?} cannot be enforced here, in this model's notation for calls")
        }
        None => Ok(()),
    }
}

/// The value of a keyword that takes a list, or one item in place of a list.
pub(crate) fn list(value: &Value) -> &[Value] {
    match value {
        Value::Null => &[],
        Value::Array(items) => items,
        item => std::slice::from_ref(item),
    }
}

pub(crate) fn check_size(schema: &Value) -> Result<()> {
    let (mut pending, mut objects) = (vec![(schema, 1)], 0);
    while let Some((value, depth)) = pending.pop() {
        ensure!(depth <= MAX_DEPTH, Limit, "the schema is nested over {MAX_DEPTH} levels deep");
        match value {
            Value::Array(items) => pending.extend(items.iter().map(|item| (item, depth + 1))),
            Value::Object(members) => pending.extend(members.values().map(|member| (member, depth + 1))),
            _ => {}
        }
        objects += usize::from(value.is_object());
        ensure!(objects <= MAX_OBJECTS, Limit, "the schema has over {MAX_OBJECTS} objects");
    }
    let bytes = schema.to_string().len();
    ensure!(bytes <= MAX_BYTES, Limit, "the schema has {bytes} bytes, but the limit is {MAX_BYTES}");
    Ok(())
}

/// Calls `visit` on `schema` and on each schema within it.
fn walk(schema: &mut Value, visit: &mut impl FnMut(&mut Value) -> Result<()>) -> Result<()> {
    visit(schema)?;
    for (keyword, value) in schema.as_object_mut().into_iter().flatten() {
        match (keyword.as_str(), value) {
            ("properties" | "patternProperties" | "$defs" | "definitions", Value::Object(schemas)) => {
                schemas.values_mut().try_for_each(|schema| walk(schema, visit))?;
            }
            ("allOf" | "anyOf" | "oneOf" | "prefixItems" | "items", Value::Array(schemas)) => {
                schemas.iter_mut().try_for_each(|schema| walk(schema, visit))?;
            }
            ("items" | "additionalItems" | "additionalProperties", schema) => walk(schema, visit)?,
            _ => {}
        }
    }
    Ok(())
}

/// `part` of the schema `root` as a schema of its own, whose references still hold.
pub(crate) fn excerpt(part: &Value, root: &Value) -> Result<Value> {
    if !part.to_string().contains("\"$ref\"") {
        return Ok(part.clone());
    }
    let mut schema = json!({"allOf": [part], "$defs": {"root": root}});
    walk(&mut schema, &mut |schema| {
        if let Some(pointer) = schema["$ref"].as_str().and_then(|reference| reference.strip_prefix('#')) {
            schema["$ref"] = format!("#/$defs/root{pointer}").into();
        }
        Ok(())
    })?;
    Ok(schema)
}

/// The Lark expression for JSON that fits `schema`.
pub(crate) fn expression(schema: &Value) -> Result<String> {
    let mut schema = if schema.is_boolean() { json!({"allOf": [schema]}) } else { schema.clone() };
    let Some(keywords) = schema.as_object_mut() else { bail!(Input, "a schema is an object or a boolean") };
    // Under an old draft, llguidance would pass over the keywords of newer ones.
    keywords.shift_remove("$schema");
    keywords.insert("x-guidance".into(), json!({"whitespace_pattern": WHITESPACE}));
    walk(&mut schema, &mut |schema| {
        // A grammar counts a repeated key twice.
        let certain = list(&schema["required"]).len() as f64 + 1.0;
        let is_sure = schema["minProperties"].as_f64().is_none_or(|least| least <= certain);
        ensure!(is_sure, Input, "the keyword \"minProperties\" cannot be enforced above {certain} here");
        if let Some(keywords) = schema.as_object_mut().filter(|schema| schema.get("uniqueItems") == Some(&false.into()))
        {
            keywords.shift_remove("uniqueItems");
        }
        Ok(())
    })?;
    Ok(format!("%json {schema}"))
}
