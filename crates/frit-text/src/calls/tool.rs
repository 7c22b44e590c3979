//! The tools on offer, and the types of their parameters.

use frit_base::{Context, Result, bail, ensure, error};
use serde_json::{Map, Value, json};

use crate::grammar::schema::{self, asserts, list, only};

const MAX_TOOLS: usize = 512;
/// The most alternatives and references that one parameter's type may have.
const MAX_VARIANTS: usize = 64;
const TYPES: [&str; 6] = ["string", "number", "boolean", "null", "array", "object"];

type Object = Map<String, Value>;

#[derive(Clone)]
pub(crate) struct Tool {
    pub name: String,
    /// That of the arguments.
    pub schema: Value,
}

/// One of a tool's arguments, in a notation that tags each.
pub(crate) struct Parameter {
    pub name: String,
    pub required: bool,
    /// Schemas of one type each. A value fits the parameter if it fits any of them.
    pub variants: Vec<Value>,
}

impl Tool {
    pub fn read_all(tools: &[Value]) -> Result<Vec<Self>> {
        ensure!(tools.len() <= MAX_TOOLS, Limit, "{} tools are on offer, but the limit is {MAX_TOOLS}", tools.len());
        let mut all: Vec<Self> = Vec::new();
        for (tool, number) in tools.iter().zip(1..) {
            let function = tool.get("function").unwrap_or(tool);
            let name = function["name"].as_str().filter(|name| !name.is_empty());
            let name = name.ok_or_else(|| error!(Input, "tool {number} has no name"))?;
            ensure!(all.iter().all(|tool| tool.name != name), Input, "two tools have the name {name:?}");
            let schema = arguments_schema(function).at(|| format!("the tool {name:?}"))?;
            all.push(Self { name: name.into(), schema });
        }
        Ok(all)
    }

    pub fn parameters(&self) -> Result<Vec<Parameter>> {
        only(&self.schema, &["type", "properties", "required", "additionalProperties"])?;
        let required: Vec<_> = list(&self.schema["required"]).iter().filter_map(Value::as_str).collect();
        let mut properties = self.schema["properties"].as_object().cloned().unwrap_or_default();
        for &name in &required {
            properties.entry(name).or_insert(self.schema.get("additionalProperties").cloned().unwrap_or(true.into()));
        }
        let parameter = |(name, schema): (String, Value)| {
            let mut variants = Vec::new();
            self.flatten(&schema, &mut variants, &mut 0).at(|| format!("the parameter {name:?}"))?;
            ensure!(!variants.is_empty(), Input, "no value fits the parameter {name:?}");
            Ok(Parameter { required: required.contains(&&*name), name, variants })
        };
        properties.into_iter().map(parameter).collect()
    }

    fn flatten(&self, schema: &Value, variants: &mut Vec<Value>, visits: &mut usize) -> Result<()> {
        *visits += 1;
        ensure!(*visits <= MAX_VARIANTS, Limit, "its type has over {MAX_VARIANTS} alternatives and references");
        if let Some(reference) = schema["$ref"].as_str() {
            only(schema, &["$ref"])?;
            let target = reference.strip_prefix('#').and_then(|pointer| self.schema.pointer(pointer));
            return self.flatten(
                target.ok_or_else(|| error!(Input, "{reference:?} is not in the schema"))?,
                variants,
                visits,
            );
        }
        for (keyword, most) in [("anyOf", usize::MAX), ("allOf", 1)] {
            if schema[keyword].as_array().is_some_and(|options| options.len() <= most) {
                only(schema, &[keyword])?;
                return list(&schema[keyword]).iter().try_for_each(|option| self.flatten(option, variants, visits));
            }
        }
        let keywords: Object = match schema {
            Value::Bool(false) => return Ok(()),
            Value::Bool(true) => Object::new(),
            Value::Object(keywords) => keywords.clone().into_iter().filter(|(keyword, _)| asserts(keyword)).collect(),
            _ => bail!(Input, "a schema is an object or a boolean"),
        };
        let kinds = match &schema["type"] {
            Value::Null => TYPES.to_vec(),
            kinds => list(kinds).iter().filter_map(Value::as_str).collect(),
        };
        let values = schema.get("const").map(std::slice::from_ref).or(schema.get("enum").map(list));
        for kind in kinds {
            if values.is_none_or(|values| values.iter().any(|value| has_type(value, kind))) {
                let mut variant = keywords.clone();
                variant.insert("type".into(), kind.into());
                variants.push(variant.into());
            }
        }
        Ok(())
    }
}

impl Parameter {
    pub fn takes_text(&self) -> bool {
        self.variants.iter().any(|variant| variant["type"] == "string")
    }

    /// Whether `raw`, which may be a string here, is better read as `value`.
    pub fn prefers(&self, value: &Value, raw: &str) -> bool {
        let (texts, others): (Vec<_>, Vec<_>) = self.variants.iter().partition(|variant| variant["type"] == "string");
        // What a grammar let through as a string has met none of the other variants' conditions.
        let may_be_text = texts.iter().any(|text| {
            text.get("const").or(text.get("enum")).is_none_or(|values| list(values).iter().any(|value| value == raw))
        });
        others.iter().any(|other| {
            has_type(value, other["type"].as_str().unwrap_or_default())
                && (!may_be_text || only(other, &["type"]).is_ok())
        })
    }
}

fn arguments_schema(function: &Value) -> Result<Value> {
    let mut schema = match &function["parameters"] {
        Value::Null => json!({"properties": {}}),
        schema @ Value::Object(_) => schema::check_size(schema).map(|()| schema.clone())?,
        _ => bail!(Input, "its parameters are not a JSON Schema object"),
    };
    ensure!(schema.get("type").is_none_or(|kind| kind == "object"), Input, "its parameters must have the type object");
    if function["strict"] == false {
        let typed = |schema: &Value| schema.get("type").map_or(json!({}), |kind| json!({"type": kind}));
        let properties = schema["properties"].as_object().into_iter().flatten();
        let properties: Object = properties.map(|(name, schema)| (name.clone(), typed(schema))).collect();
        schema = json!({"properties": properties, "required": list(&schema["required"]), "additionalProperties": true});
    }
    schema["type"] = "object".into();
    // A function takes the parameters that it lists, and a small model is apt to invent more.
    let is_listed = |name: &Value| name.as_str().is_some_and(|name| schema["properties"].get(name).is_some());
    let lists_all = schema["properties"].is_object() && list(&schema["required"]).iter().all(is_listed);
    if lists_all && only(&schema, &["type", "properties", "required"]).is_ok() {
        schema["additionalProperties"] = false.into();
    }
    Ok(schema)
}

fn has_type(value: &Value, kind: &str) -> bool {
    match value {
        Value::Null => kind == "null",
        Value::Bool(_) => kind == "boolean",
        Value::Number(number) => kind == "number" || kind == "integer" && !number.is_f64(),
        Value::String(_) => kind == "string",
        Value::Array(_) => kind == "array",
        Value::Object(_) => kind == "object",
    }
}
