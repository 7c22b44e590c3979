//! The grammar of tool calls.

use frit_base::{Context, Result, bail};
use serde_json::Value;

use super::schema::{self, list, only};
use super::{ANYTHING, NOTHING, Writer, quote, regex, without};
use crate::calls::{Parameter, Tags, Tool};
use crate::plan::Calling;

// Formats, for strings that are not JSON. Each is as strict as its standard, or stricter.
const DATE: &str = r"\d{4}-((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)";
const LEAP_DAY: &str = r"(\d\d(0[48]|[2468][048]|[13579][26])|([02468][048]|[13579][26])00)-02-29";
const TIME: &str = r"([01]\d|2[0-3]):[0-5]\d:[0-5]\d(\.\d{1,9})?(Z|[+-]([01]\d|2[0-3]):[0-5]\d)";
const UUID: &str = "[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}";
const EMAIL: &str = r"[\w+-]+(\.[\w+-]+)*@[A-Za-z0-9]+([.-][A-Za-z0-9]+)*";
const URI: &str = r"[a-z][a-z0-9+.-]*://[A-Za-z0-9.-]+(:\d{1,5})?([/?]([\w.~:/?@!$&'()*+,;=-]|%[0-9A-F]{2})*)?";

impl Writer<'_> {
    /// Calls that come after a match of `lead`.
    pub(super) fn calls(&mut self, calling: &Calling, lead: &str) -> Result<String> {
        let Calling { syntax, tools, single, .. } = calling;
        let after_name = self.marker(&syntax.after_name);
        let mut options = Vec::new();
        for tool in tools {
            let arguments = match &syntax.tags {
                Some(tags) => self.tagged(tool, tags),
                None => schema::expression(&tool.schema).map(|json| self.rule(&json)),
            };
            let arguments = arguments.at(|| format!("the tool {:?}", tool.name))?;
            options.push(format!("{} {after_name} {arguments}", self.marker(&tool.name)));
            self.check_size()?;
        }
        let call = self.rule(&options.join(" | "));
        let (trigger, open) = syntax.open.split_at(syntax.trigger().len());
        let [trigger, open, close] = [self.until(lead, trigger), self.marker(open), self.marker(&syntax.close)];
        let more = syntax.between.as_ref().filter(|_| !single).map(|between| self.marker(between));
        // A model that ends with a line break must not be held to another call by it.
        let more = more.map_or(close.clone(), |between| format!("({between} {call})* {close} \"\\n\"{{0,2}}"));
        Ok(self.rule(&format!("{trigger} {open} {call} {more}")))
    }

    /// The parameters in the order of the schema, of which the optional ones may be left out.
    fn tagged(&mut self, tool: &Tool, tags: &Tags) -> Result<String> {
        let [first, next] = [&tags.first, &tags.next].map(|marker| self.marker(marker));
        // What may follow if no argument has come yet, and if one has.
        let [mut from_none, mut from_some] = [&tags.empty, &tags.last].map(|marker| self.marker(marker));
        for parameter in tool.parameters()?.iter().rev() {
            let value = self.value(parameter, tool, tags).at(|| format!("the parameter {:?}", parameter.name))?;
            let given = format!("{} {value} {from_some}", self.marker(&parameter.name));
            let skipped = |rest| if parameter.required { String::new() } else { format!(" | {rest}") };
            from_none = self.rule(&format!("{first} {given}{}", skipped(from_none)));
            from_some = self.rule(&format!("{next} {given}{}", skipped(from_some)));
        }
        Ok(from_none)
    }

    fn value(&mut self, parameter: &Parameter, tool: &Tool, tags: &Tags) -> Result<String> {
        let mut options = Vec::new();
        for variant in &parameter.variants {
            if variant["type"] == "string" {
                let text = raw_string(variant, &tags.text[1])?;
                options.push(format!("{} {}", self.marker(&tags.text[0]), self.until(&text, &tags.text[1])));
                continue;
            }
            let json = self.rule(&schema::expression(&schema::excerpt(variant, &tool.schema)?)?);
            let python = match variant["type"].as_str().filter(|_| only(variant, &["type"]).is_ok()) {
                Some("boolean") => r#" | "True" | "False""#,
                Some("null") => r#" | "None""#,
                _ => "",
            };
            options.push(format!("{} ({json}{python}) {}", self.marker(&tags.json[0]), self.marker(&tags.json[1])));
            self.check_size()?;
        }
        Ok(self.rule(&options.join(" | ")))
    }
}

/// A regular expression for the strings that fit `schema`, written with no quotes and ended by `close`.
fn raw_string(schema: &Value, close: &str) -> Result<String> {
    let mut conditions = Vec::new();
    for (keyword, value) in schema.as_object().into_iter().flatten() {
        conditions.push(match (keyword.as_str(), value) {
            ("const" | "enum", values) => {
                let options: Vec<_> = list(values).iter().filter_map(Value::as_str).map(quote).collect();
                format!("({})", options.join(" | "))
            }
            ("minLength", Value::Number(least)) => format!("/(?s:.{{{least},}})/"),
            ("maxLength", Value::Number(most)) => format!("/(?s:.{{0,{most}}})/"),
            ("pattern", Value::String(pattern)) => search(pattern),
            ("format", Value::String(format)) => regex(&match format.as_str() {
                "date" => format!("{DATE}|{LEAP_DAY}"),
                "date-time" => format!("({DATE}|{LEAP_DAY})T{TIME}"),
                "time" => TIME.into(),
                "uuid" => UUID.into(),
                "email" => EMAIL.into(),
                "uri" => URI.into(),
                _ => bail!(Input, "the format {format:?} cannot be enforced in this model's notation for calls"),
            }),
            ("minLength" | "maxLength" | "pattern" | "format" | "allOf" | "anyOf" | "oneOf" | "not" | "if", _) => {
                bail!(Input, "the keyword {keyword:?} cannot be enforced here, in this model's notation for calls")
            }
            // The rest are about other types.
            _ => continue,
        });
    }
    if conditions.is_empty() {
        return Ok(ANYTHING.into());
    }
    conditions.push(without(ANYTHING, close));
    Ok(conditions.join(" & "))
}

/// A schema's pattern may match anywhere in a string, unless it is anchored.
fn search(pattern: &str) -> String {
    let has_anchor = pattern.contains(['^', '$']) && pattern.contains('|');
    let before = if has_anchor || pattern.starts_with('^') { NOTHING } else { ANYTHING };
    let after = if has_anchor || pattern.ends_with('$') { NOTHING } else { ANYTHING };
    format!("({before} {} {after})", regex(pattern))
}
