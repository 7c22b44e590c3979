//! Julia: a struct for each type, and a function for each name, which dispatches on its object. Options are keywords.

use std::collections::BTreeSet;

use frit_api::{ERRORS, Field, Kind, Method, Pace, Struct, methods};

use crate::api::{Api, params};
use crate::code::{Code, commas, unreserved};

const KEYWORDS: &str = "baremodule begin break catch const continue do else elseif end export false finally for \
    function global if import let local macro module quote return struct true try using while";

pub fn print(api: &Api) -> Vec<Code> {
    let mut file = Code::new("julia/src/api.jl", "#", "    ");
    let code = &mut file;
    let structs = api.records.iter().chain(&api.options).map(|it| it.name);
    let functions = BTreeSet::from_iter(methods().iter().filter(|it| it.name != "new").map(|it| name(it.name)));
    code.block("\nexport", "", |code| code.comment("", &commas(api.classes.iter().map(|it| it.name).chain(structs))));
    code.block("\npublic ERROR_KINDS,", "", |code| code.comment("", &commas(functions)));

    code.line("");
    let kinds = ERRORS.iter().map(|(_, name, doc)| (format!(":{name}"), *doc));
    docstring(code, "ERROR_KINDS", "The kinds of a `FritError`.", kinds);
    code.block("const ERROR_KINDS = (", ")\n", |code| {
        code.comment("", &commas(ERRORS.iter().map(|(_, name, _)| format!(":{name}"))));
    });
    let (streams, plain): (Vec<_>, Vec<_>) = api.classes.iter().partition(|class| class.element().is_some());
    for class in plain.into_iter().chain(streams) {
        let base = class.element().map_or("NativeObject".into(), |it| format!("NativeStream{{{}}}", result(&it)));
        docstring(code, class.name, class.doc, []);
        code.block(format_args!("struct {} <: {base}", class.name), "end\n", |code| {
            code.line(format_args!("handle::Handle\n{}(handle::Handle) = new(handle)", class.name));
        });
    }
    for it in &api.records {
        structure(code, it, format!("struct {} <: Record", it.name), result);
    }
    for it in &api.options {
        let field = |kind: &Kind| format!("Maybe{{{}}} = nothing", argument(kind));
        structure(code, it, format!("@kwdef struct {} <: Options", it.name), field);
    }
    methods().iter().for_each(|it| method(code, it));
    vec![file]
}

fn structure(code: &mut Code, it: &Struct, head: String, field_type: fn(&Kind) -> String) {
    docstring(code, it.name, &it.doc, it.fields.iter().map(|field| (name(field.name), &*field.doc)));
    code.block(head, "end\n", |code| {
        it.fields.iter().for_each(|field| code.line(format_args!("{}::{}", name(field.name), field_type(&field.kind))));
    });
}

fn method(code: &mut Code, method: &Method) {
    let (required, optional) = params(method);
    let (mut list, mut keywords, mut doc) = (Vec::new(), Vec::new(), method.doc.clone());
    let declare = |it: &Field| format!("{}::{}", name(it.name), argument(&it.kind));
    match method.params.first().filter(|_| !method.is_static()) {
        Some(object) => list.push(format!("{}::{}", name(object.name), method.owner)),
        None if method.owner != "frit" && method.name != "new" => list.push(format!("::Type{{{}}}", method.owner)),
        None => {}
    }
    list.extend(required.iter().map(declare));

    let mut arguments = vec![result(&method.result), format!("{:?}", method.path())];
    let mut how = "call";
    if matches!(method.pace, Pace::Slow | Pace::Long) {
        how = "call_slowly";
        keywords.push("cancel::Cancel=Cancel()".to_owned());
        arguments.push("cancel".into());
    }
    arguments.extend(method.params.iter().map(write));
    for param in optional {
        if let Kind::Options(options) = &param.kind {
            keywords.push(format!("{}...", param.name));
            doc += &format!(" The keywords are the fields of [`{}`](@ref).", options.name);
        } else {
            list.push(declare(param) + "=nothing");
        }
    }

    let function = if method.name == "new" { method.owner.into() } else { name(method.name) };
    let keywords = if keywords.is_empty() { String::new() } else { format!("; {}", commas(keywords)) };
    let head = format!("{function}({}{keywords})", commas(list));
    docstring(code, &format!("{head} -> {}", result(&method.result)), &doc, []);
    code.block(format_args!("{head} ="), "", |code| code.line(format_args!("{how}({})", commas(arguments))));
    code.line("");
}

/// An argument in the form that the runtime writes. Only its kind tells an array of numbers from a tensor or from bytes.
fn write(Field { name: snake, kind, .. }: &Field) -> String {
    let value = name(snake);
    match kind.clone().required() {
        Kind::Bytes => format!("Bytes({value})"),
        Kind::Options(options) => format!("{}(; {value}...)", options.name),
        Kind::Class("Tensor") => format!("Tensor({value})"),
        Kind::Map(inner) if *inner == Kind::Class("Tensor") => format!("mapvalues(Tensor, {value})"),
        _ => value,
    }
}

fn argument(kind: &Kind) -> String {
    match kind {
        Kind::Int => "Integer".into(),
        Kind::Float => "Real".into(),
        Kind::Text | Kind::Path => "AbstractString".into(),
        Kind::Bytes => "AbstractVector{UInt8}".into(),
        Kind::List(_) => "List".into(),
        Kind::Map(_) => "Map".into(),
        Kind::Class("Tensor") => "Union{Tensor,AbstractArray}".into(),
        Kind::Optional(inner) => format!("Maybe{{{}}}", argument(inner)),
        Kind::Union(_, members) => union(members.iter().map(argument)),
        _ => result(kind),
    }
}

fn result(kind: &Kind) -> String {
    match kind {
        Kind::None => "Nothing".into(),
        Kind::Bool => "Bool".into(),
        Kind::Int => "Int64".into(),
        Kind::Float => "Float64".into(),
        Kind::Text | Kind::Path => "String".into(),
        Kind::Bytes => "Vector{UInt8}".into(),
        Kind::Any => "Any".into(),
        Kind::List(inner) => format!("Vector{{{}}}", result(inner)),
        Kind::Map(inner) => format!("Dict{{String,{}}}", result(inner)),
        Kind::Optional(inner) => format!("Maybe{{{}}}", result(inner)),
        Kind::Class(name) | Kind::Record(Struct { name, .. }) | Kind::Options(Struct { name, .. }) => (*name).into(),
        Kind::Union(_, members) => union(members.iter().map(result)),
    }
}

fn union(members: impl Iterator<Item = String>) -> String {
    format!("Union{{{}}}", Vec::from_iter(members).join(","))
}

fn docstring<'a>(code: &mut Code, head: &str, doc: &str, entries: impl IntoIterator<Item = (String, &'a str)>) {
    let escape = |text: &str| text.replace('\\', r"\\").replace('$', r"\$").replace(r#"""""#, r#"\""""#);
    code.line(format_args!("\"\"\"\n    {head}\n"));
    code.comment("", &escape(doc));
    entries.into_iter().for_each(|(name, doc)| code.comment("", &format!("- `{name}`: {}", escape(doc))));
    code.line(r#"""""#);
}

fn name(snake: &str) -> String {
    unreserved(snake, KEYWORDS)
}
