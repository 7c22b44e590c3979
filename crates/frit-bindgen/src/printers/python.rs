//! Python: the package's top module, annotated. Options are keywords, and tensors are arrays.

use frit_api::{ERRORS, Field, Kind, Method, Pace, Struct};

use crate::api::{Api, params};
use crate::code::{Code, commas, unreserved};

const RESERVED: &str = "and as assert async await break class continue def del elif else except finally for from \
    global if import in is lambda nonlocal not or pass raise return try while with yield";

const HEAD: &str = r#""""A machine-learning compiler and runtime. Start from `Model`, `bake` or `Graph`."""

# fmt: off
from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

from ._native import call as _call
from ._objects import Object, Stream
from ._operators import Operators

if TYPE_CHECKING:
    from ._arrays import Array, ArrayLike

"#;

pub fn print(api: &Api) -> Vec<Code> {
    let mut code = Code::new("python/python/frit/__init__.py", "#", "    ");
    code.line(HEAD);
    class(&mut code, "Error(Exception)", "What all of frit's errors derive from.", |_| {});
    for (_, kind, doc) in ERRORS {
        class(&mut code, &format!("{kind}Error(Error, {})", builtin(kind)), doc, |_| {});
    }
    for Struct { name, doc, fields } in &api.options {
        class(&mut code, &format!("{name}(TypedDict, total=False)"), doc, |code| {
            fields.iter().for_each(|it| field(code, it, &format!("{} | None", argument(&it.kind))));
        });
    }
    for Struct { name, doc, fields } in &api.records {
        code.line("@dataclass(frozen=True, slots=True, kw_only=True)");
        class(&mut code, name, doc, |code| fields.iter().for_each(|it| field(code, it, &result(&it.kind))));
    }
    for it in api.classes.iter().filter(|class| class.name != "Tensor") {
        let base = match it.element() {
            Some(element) => format!("Stream[{:?}]", result(&element)),
            None => if it.name == "Value" { "Operators" } else { "Object" }.into(),
        };
        class(&mut code, &format!("{}({base})", it.name), it.doc, |code| {
            code.line("__slots__ = ()\n");
            it.methods.iter().for_each(|row| method(code, api, row));
        });
    }
    for function in &api.functions {
        method(&mut code, api, function);
        code.line("");
    }
    vec![code]
}

/// The ordinary exception that a kind of error also is.
fn builtin(kind: &str) -> &str {
    match kind {
        "Input" => "TypeError, ValueError",
        "Graph" | "Format" | "Limit" | "ContextFull" | "Password" => "ValueError",
        "OutOfMemory" => "MemoryError",
        "Unsupported" => "NotImplementedError",
        "NotFound" => "FileNotFoundError",
        "Io" => "OSError",
        "Network" => "ConnectionError",
        "Numeric" => "FloatingPointError",
        _ => "RuntimeError",
    }
}

fn class(code: &mut Code, head: &str, doc: &str, fill: impl FnOnce(&mut Code)) {
    code.block(format_args!("class {head}:"), "\n", |code| {
        docstring(code, doc, &[]);
        code.line("");
        fill(code);
    });
}

fn field(code: &mut Code, field: &Field, annotation: &str) {
    code.line(format_args!("{}: {annotation}", name(field.name)));
    docstring(code, &field.doc, &[]);
}

fn method(code: &mut Code, api: &Api, method: &Method) {
    let is_stream = |kind: &Kind| api.classes.iter().any(|it| *kind == Kind::Class(it.name) && it.element().is_some());
    let (required, mut optional) = params(method);
    let mut options = None;
    if let [rest @ .., Field { kind: Kind::Options(last), .. }] = optional {
        (optional, options) = (rest, Some(last));
    }
    let keywords = options.map_or(&[][..], |it| &it.fields);

    let mut list = Vec::from_iter((method.name == "new" || !method.is_static()).then(|| "self".to_owned()));
    let mut arguments = vec![format!("{:?}", method.path())];
    arguments.extend((!method.is_static()).then(|| "self".into()));
    for (index, param) in required.iter().chain(optional).enumerate() {
        let default = if index < required.len() { "" } else { " = None" };
        list.push(format!("{}: {}{default}", name(param.name), argument(&param.kind)));
        // As a keyword, the name belongs to the option.
        list.extend(keywords.iter().any(|it| it.name == param.name).then(|| "/".into()));
        arguments.push(name(param.name));
    }
    arguments.extend(options.map(|_| "options".into()));
    if is_stream(&Kind::Class(method.owner)) && matches!(method.pace, Pace::Slow | Pace::Long) {
        arguments.push("cancel=self._cancel".into());
    } else if matches!(method.pace, Pace::Slow | Pace::Long) {
        list.extend(["*".into(), "cancel: Cancel | None = None".into()]);
        arguments.push("cancel=cancel".into());
    }
    list.extend(options.map(|it| format!("**options: Unpack[{}]", it.name)));

    let (call, returned) = (format!("_call({})", commas(arguments)), result(&method.result));
    let (def, returned, body) = match method.name {
        "new" => ("__init__".into(), "None".into(), format!("self._handle = {call}._handle")),
        "next" => ("_next".into(), returned, format!("return {call}")),
        own if method.result == Kind::None => (name(own), returned, call),
        own if is_stream(&method.result) => (name(own), returned, format!("return {call}._heeding(cancel)")),
        own => (name(own), returned, format!("return {call}")),
    };
    if method.pace == Pace::Property {
        code.line("@property");
    } else if method.is_static() && method.owner != "frit" && method.name != "new" {
        code.line("@staticmethod");
    }
    let mut head = format!("def {def}({}) -> {returned}:", commas(&list));
    if head.len() > 116 {
        head = format!("def {def}(\n    {},\n) -> {returned}:", list.join(",\n    "));
    }
    code.block(head, "", |code| {
        docstring(code, &method.doc, keywords);
        code.line(body);
    });
    code.line("");
}

fn docstring(code: &mut Code, doc: &str, keywords: &[Field]) {
    let escaped = |text: &str| text.replace('\\', r"\\").replace('"', r#"\""#);
    if keywords.is_empty() {
        return code.comment("", &format!(r#""""{}""""#, escaped(doc)));
    }
    code.comment("", &format!(r#""""{}"#, escaped(doc)));
    code.block("\nKeyword Args:", r#"""""#, |code| {
        for it in keywords {
            code.line(format_args!("{}:", name(it.name)));
            code.comment("    ", &escaped(&it.doc));
        }
    });
}

fn argument(kind: &Kind) -> String {
    match kind {
        Kind::Path => "str | os.PathLike[str]".into(),
        Kind::Class("Tensor") => "ArrayLike".into(),
        Kind::List(inner) => format!("Sequence[{}]", argument(inner)),
        Kind::Map(inner) => format!("Mapping[str, {}]", argument(inner)),
        Kind::Optional(inner) => format!("{} | None", argument(inner)),
        Kind::Union(_, members) => either(members, argument),
        _ => result(kind),
    }
}

fn result(kind: &Kind) -> String {
    match kind {
        Kind::None => "None".into(),
        Kind::Bool => "bool".into(),
        Kind::Int => "int".into(),
        Kind::Float => "float".into(),
        Kind::Text | Kind::Path => "str".into(),
        Kind::Bytes => "bytes".into(),
        Kind::Any => "Any".into(),
        Kind::Class("Tensor") => "Array".into(),
        Kind::List(inner) => format!("list[{}]", result(inner)),
        Kind::Map(inner) => format!("dict[str, {}]", result(inner)),
        Kind::Optional(inner) => format!("{} | None", result(inner)),
        Kind::Class(name) | Kind::Record(Struct { name, .. }) | Kind::Options(Struct { name, .. }) => (*name).into(),
        Kind::Union(_, members) => either(members, result),
    }
}

/// To a type checker, `float` includes `int`.
fn either(members: &[Kind], print: fn(&Kind) -> String) -> String {
    let distinct = members.iter().filter(|&it| !(*it == Kind::Int && members.contains(&Kind::Float)));
    Vec::from_iter(distinct.map(print)).join(" | ")
}

fn name(snake: &str) -> String {
    unreserved(snake, RESERVED)
}
