//! C#: one file of partial classes. Options are records with initializers, and slow methods take a `CancellationToken`.

use std::collections::BTreeMap;

use frit_api::{ERRORS, Field, Kind, Method, Pace, Struct, methods};
use heck::{ToLowerCamelCase, ToUpperCamelCase};

use crate::api::{Api, Class, params};
use crate::code::{Code, commas};

pub fn print(api: &Api) -> Vec<Code> {
    let mut file = Code::new("csharp/src/Api.cs", "//", "    ");
    let code = &mut file;
    code.line("namespace Frit;\n");
    item(code, "What has gone wrong, in a `FritException`.", "enum ErrorKind", |code| {
        for (number, (_, name, doc)) in (1..).zip(ERRORS) {
            member(code, doc, &format!("{name} = {number},"));
        }
    });
    item(code, "The functions that belong to no object.", "static class Functions", |code| {
        api.functions.iter().for_each(|function| method(code, function));
    });
    api.classes.iter().filter(|class| class.name != "Cancel").for_each(|it| class(code, it));
    api.records.iter().for_each(|it| record(code, it));
    api.options.iter().for_each(|it| options(code, it));
    let fields = methods().iter().flat_map(|it| &it.params).chain(api.options.iter().flat_map(|it| &it.fields));
    let unions = BTreeMap::from_iter(fields.filter_map(|field| match &field.kind {
        Kind::Union(name, members) if !has_list(members) => Some((name, members)),
        _ => None,
    }));
    unions.into_iter().for_each(|(name, members)| union(code, name, members));
    vec![file]
}

fn class(code: &mut Code, class: &Class) {
    let Class { name, doc, methods } = class;
    let base = class.element().map_or("NativeObject".into(), |it| format!("NativeStream<{}>", result(&it)));
    item(code, doc, &format!("sealed partial class {name} : {base}"), |code| {
        code.line(format_args!("internal {name}(Handle handle) : base(handle) {{ }}\n"));
        methods.iter().for_each(|it| method(code, it));
    });
}

fn method(code: &mut Code, method: &Method) {
    let (required, optional) = params(method);
    let is_slow = matches!(method.pace, Pace::Slow | Pace::Long);
    let this = (!method.is_static()).then(|| "this".to_owned());
    let values = commas(this.into_iter().chain(required.iter().chain(optional).map(|it| write(it, local(it)))));
    let call = format!("Items.Call({:?}, [{values}]{})", method.path(), if is_slow { ", cancellation" } else { "" });

    let mut lists = vec![Vec::new()];
    for (index, param) in required.iter().chain(optional).enumerate() {
        let (mark, default) = if index < required.len() { ("", "") } else { ("?", " = null") };
        let choices = arguments(&param.kind).into_iter().map(|it| format!("{it}{mark} {}{default}", local(param)));
        lists = choices
            .flat_map(|last| lists.iter().map(move |list| [list.clone(), vec![last.clone()]].concat()))
            .collect();
    }
    for list in lists {
        let list = commas(list.into_iter().chain(is_slow.then(|| "CancellationToken cancellation = default".into())));
        let head = format!("{} {}", result(&method.result), method.name.to_upper_camel_case());
        let body = read(&method.result, &call, 0);
        let text = match method.name {
            "new" => format!("public {}({list})\n    : this((Handle){call}!) {{ }}", method.owner),
            "next" => format!("public override {head}({list}) =>\n    {body};"),
            _ if method.pace == Pace::Property => format!("public {head} => {body};"),
            _ if method.is_static() => format!("public static {head}({list}) =>\n    {body};"),
            _ => format!("public {head}({list}) =>\n    {body};"),
        };
        member(code, &method.doc, &text);
    }
}

fn record(code: &mut Code, Struct { name, doc, fields }: &Struct) {
    item(code, doc, &format!("sealed record {name}"), |code| {
        code.block(format_args!("internal {name}(Fields fields)\n{{"), "}\n", |code| {
            for it in fields {
                code.line(format_args!("{} = {};", property(it), read(&it.kind, &format!("fields[{:?}]", it.name), 0)));
            }
        });
        for it in fields {
            member(code, &it.doc, &format!("public {} {} {{ get; }}", result(&it.kind), property(it)));
        }
    });
}

fn options(code: &mut Code, Struct { name, doc, fields }: &Struct) {
    item(code, doc, &format!("sealed record {name} : IOptions"), |code| {
        for it in fields {
            member(code, &it.doc, &format!("public {}? {} {{ get; init; }}", arguments(&it.kind)[0], property(it)));
        }
        code.block("Fields IOptions.Fields => new()\n{", "};", |code| {
            fields.iter().for_each(|it| code.line(format_args!("[{:?}] = {},", it.name, write(it, property(it)))));
        });
    });
}

fn union(code: &mut Code, name: &str, members: &[Kind]) {
    let types = Vec::from_iter(members.iter().map(result));
    let doc = format!("One of {}, each of which converts to it.", commas(types.iter().map(|it| format!("`{it}`"))));
    item(code, &doc, &format!("readonly record struct {name} : IUnion"), |code| {
        code.line(format_args!("internal {name}(object content) => Content = content;\n"));
        member(code, "What it holds.", "public object Content { get; }");
        for it in types {
            let text = format!("public static implicit operator {name}({it} content) => new((object)content);");
            member(code, &format!("Holds a `{it}`."), &text);
        }
        member(code, "What it holds, as text.", "public override string ToString() => $\"{Content}\";");
    });
}

/// A union with a list becomes overloads, which collection expressions can choose among. Any other becomes a struct.
fn has_list(members: &[Kind]) -> bool {
    members.iter().any(|member| matches!(member, Kind::List(_)))
}

/// The types that an argument may have.
fn arguments(kind: &Kind) -> Vec<String> {
    match kind {
        Kind::Union(_, members) if has_list(members) => members.iter().flat_map(arguments).collect(),
        Kind::Optional(inner) => arguments(inner),
        Kind::List(inner) => vec![format!("IEnumerable<{}>", arguments(inner)[0])],
        Kind::Map(inner) => vec![format!("IEnumerable<KeyValuePair<string, {}>>", arguments(inner)[0])],
        _ => vec![result(kind)],
    }
}

fn result(kind: &Kind) -> String {
    match kind {
        Kind::None => "void".into(),
        Kind::Bool => "bool".into(),
        Kind::Int => "long".into(),
        Kind::Float => "double".into(),
        Kind::Text | Kind::Path => "string".into(),
        Kind::Bytes => "byte[]".into(),
        Kind::Any => "System.Text.Json.Nodes.JsonNode".into(),
        Kind::List(inner) => format!("IReadOnlyList<{}>", result(inner)),
        Kind::Map(inner) => format!("IReadOnlyDictionary<string, {}>", result(inner)),
        Kind::Optional(inner) => format!("{}?", result(inner)),
        Kind::Record(Struct { name, .. }) | Kind::Options(Struct { name, .. }) => (*name).into(),
        Kind::Class(name) | Kind::Union(name, _) => (*name).into(),
    }
}

/// Only its static type tells a map from a list of pairs.
fn write(field: &Field, value: String) -> String {
    if let Kind::Map(_) = field.kind.clone().required() { format!("Items.Entries({value})") } else { value }
}

/// What gives the untyped `item` its type. Nested variables need names of their own, hence the `depth`.
fn read(kind: &Kind, item: &str, depth: usize) -> String {
    let each = |inner| format!("it{depth} => {}", read(inner, &format!("it{depth}"), depth + 1));
    match kind {
        Kind::None => item.into(),
        Kind::List(inner) => format!("Items.List({item}, {})", each(inner)),
        Kind::Map(inner) => format!("Items.Map({item}, {})", each(inner)),
        Kind::Optional(inner) => format!("Items.Optional<{}>({item}, {})", result(kind), each(inner)),
        Kind::Class(name) => format!("new {name}((Handle){item}!)"),
        Kind::Record(record) => format!("new {}((Fields){item}!)", record.name),
        Kind::Union(name, _) => format!("new {name}({item}!)"),
        _ => format!("({}){item}!", result(kind)),
    }
}

fn item(code: &mut Code, doc: &str, head: &str, fill: impl FnOnce(&mut Code)) {
    summary(code, doc);
    code.block(format_args!("public {head}\n{{"), "}\n", fill);
}

fn member(code: &mut Code, doc: &str, text: &str) {
    summary(code, doc);
    code.line(format_args!("{text}\n"));
}

fn summary(code: &mut Code, doc: &str) {
    let escaped = doc.replace('&', "&amp;").replace('<', "&lt;");
    let parts = escaped.split('`').zip([("", ""), ("<c>", "</c>")].iter().cycle());
    let xml = String::from_iter(parts.flat_map(|(part, &(open, close))| [open, part, close]));
    code.comment("/// ", &format!("<summary>{xml}</summary>"));
}

fn property(field: &Field) -> String {
    field.name.to_upper_camel_case()
}

fn local(field: &Field) -> String {
    /// The keywords that would make likely names. Any other shows when the package is compiled.
    const KEYWORDS: [&str; 8] = ["base", "default", "event", "in", "object", "out", "params", "string"];
    let name = field.name.to_lower_camel_case();
    if KEYWORDS.contains(&&*name) { format!("@{name}") } else { name }
}
