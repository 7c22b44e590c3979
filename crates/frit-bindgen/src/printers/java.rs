//! Java: a file for each type. Unions and optional parameters become overloads, and options are fluent.

use frit_api::{ERRORS, Field, Kind, Method, Pace, Struct};
use heck::{ToLowerCamelCase, ToShoutySnakeCase};

use crate::api::{Api, Class, params};
use crate::code::{Code, commas, unreserved};

/// The keywords, and the methods that every object has.
const RESERVED: &str = "abstract assert boolean break byte case catch char class clone close const continue default do \
    double else enum equals extends false final finalize finally float for getClass goto hashCode if implements import \
    instanceof int interface iterator long native new notify notifyAll null package private protected public return \
    short static strictfp super switch synchronized this throw throws toString transient true try void volatile wait while";

const IMPORTS: [&str; 4] = ["java.nio.file.Path", "java.util.List", "java.util.Map", "java.util.Optional"];

pub fn print(api: &Api) -> Vec<Code> {
    let functions = file("Frit", "The functions that belong to no object.", "final class Frit", &|code| {
        code.line("private Frit() {}\n");
        api.functions.iter().for_each(|function| method(code, function));
    });
    let kinds = file("ErrorKind", "What has gone wrong, in a [FritException].", "enum ErrorKind", &|code| {
        for (_, name, doc) in ERRORS {
            code.comment("/// ", doc);
            code.line(format_args!("{},", name.to_shouty_snake_case()));
        }
    });
    // Interrupting a thread takes the place of `Cancel`.
    let classes = api.classes.iter().filter(|class| class.name != "Cancel").map(class);
    let structs = api.records.iter().map(record).chain(api.options.iter().map(options));
    [functions, kinds].into_iter().chain(classes).chain(structs).collect()
}

fn file(name: &str, doc: &str, head: &str, fill: &dyn Fn(&mut Code)) -> Code {
    let print = |imports: &[&str]| {
        let mut code = Code::new(format!("java/src/main/java/frit/{name}.java"), "//", "    ");
        code.line("package frit;");
        code.line(String::from_iter(imports.iter().map(|import| format!("\nimport {import};"))));
        if !imports.is_empty() {
            code.line("");
        }
        code.comment("/// ", doc);
        code.block(format_args!("public {head} {{"), "}", fill);
        code
    };
    let text = print(&[]).finish();
    let is_used =
        |import: &&str| text.split(|c: char| !c.is_alphanumeric()).any(|word| import.ends_with(&format!(".{word}")));
    print(&Vec::from_iter(IMPORTS.into_iter().filter(is_used)))
}

fn class(class: &Class) -> Code {
    let Class { name, doc, methods } = class;
    let base = match class.element() {
        Some(element) => format!("NativeStream<{}>", boxed(&element)),
        None => if *name == "Tensor" { "NativeArray" } else { "NativeObject" }.into(),
    };
    file(name, doc, &format!("final class {name} extends {base}"), &|code| {
        code.block(format_args!("{name}(Handle handle) {{"), "}\n", |code| code.line("super(handle);"));
        methods.iter().for_each(|it| method(code, it));
    })
}

fn method(code: &mut Code, method: &Method) {
    let (required, optional) = params(method);
    let call = if matches!(method.pace, Pace::Slow | Pace::Long) { "callInterruptibly" } else { "call" };
    for given in (0..=optional.len()).map(|count| [required, &optional[..count]].concat()) {
        let this = (!method.is_static()).then(|| "this".to_owned());
        let arguments =
            [format!("{:?}", method.path())].into_iter().chain(this).chain(given.iter().map(|it| name(it.name)));
        let call = format!("Items.{call}({})", commas(arguments));
        let scope = if method.is_static() { "static " } else { "" };
        let head = format!("{scope}{} {}", result(&method.result), name(method.name));
        let (head, body) = match &method.result {
            _ if method.name == "new" => (method.owner.into(), format!("this((Handle) {call});")),
            Kind::None => (head, format!("{call};")),
            kind => (head, format!("return {};", read(kind, &call, 0))),
        };
        for list in overloads(&given) {
            code.comment("/// ", &method.doc);
            code.block(format_args!("public {head}({list}) {{"), "}\n", |code| code.line(&body));
        }
    }
}

/// Not a Java record, whose public constructor and patterns would break when it gained a field.
fn record(record: &Struct) -> Code {
    let Struct { name: class, doc, fields } = record;
    file(class, doc, &format!("final class {class}"), &|code| {
        fields.iter().for_each(|it| code.line(format_args!("private final {} {};", result(&it.kind), name(it.name))));
        code.line("");
        code.block(format_args!("{class}(Map<?, ?> fields) {{"), "}\n", |code| {
            for it in fields {
                let value = read(&it.kind, &format!("fields.get({:?})", it.name), 0);
                code.line(format_args!("this.{} = {value};", name(it.name)));
            }
        });
        let member = |code: &mut Code, head: &str, value: &str| {
            code.block(format_args!("{head} {{"), "}\n", |code| code.line(format_args!("return {value};")));
        };
        for it in fields {
            code.comment("/// ", &it.doc);
            member(code, &format!("public {} {}()", result(&it.kind), name(it.name)), &name(it.name));
        }
        let names = commas(fields.iter().map(|it| name(it.name)));
        member(code, "private List<Object> allFields()", &format!("java.util.Arrays.<Object>asList({names})"));
        for (head, value) in [
            (
                "boolean equals(Object other)",
                format!("other instanceof {class} it && allFields().equals(it.allFields())"),
            ),
            ("int hashCode()", "allFields().hashCode()".into()),
            ("String toString()", format!("{class:?} + allFields()")),
        ] {
            code.line("@Override");
            member(code, &format!("public {head}"), &value);
        }
    })
}

fn options(options: &Struct) -> Code {
    let Struct { name: class, doc, fields } = options;
    file(class, doc, &format!("final class {class} extends Options"), &|code| {
        code.line(format_args!("/// Starts with nothing set.\npublic {class}() {{}}\n"));
        for field in fields {
            for list in overloads(std::slice::from_ref(field)) {
                code.comment("/// ", &field.doc);
                code.block(format_args!("public {class} {}({list}) {{", name(field.name)), "}\n", |code| {
                    code.line(format_args!("fields.put({:?}, {});\nreturn this;", field.name, name(field.name)));
                });
            }
        }
    })
}

/// A parameter list for each choice among the unions. The paths of one list are all of one type.
fn overloads(params: &[Field]) -> Vec<String> {
    let mut lists = Vec::from_iter(["String", "Path"].map(|path| {
        params.iter().fold(vec![Vec::new()], |lists, param| {
            let choices = arguments(&param.kind, path).into_iter().map(|it| format!("{it} {}", name(param.name)));
            choices
                .flat_map(|last| lists.iter().map(move |list| [&list[..], std::slice::from_ref(&last)].concat()))
                .collect()
        })
    }));
    lists.dedup();
    lists.into_iter().flatten().map(commas).collect()
}

/// The types that an argument may have.
fn arguments(kind: &Kind, path: &str) -> Vec<String> {
    let element = |kind: &Kind| match kind {
        Kind::Int | Kind::Float => "? extends Number".into(),
        Kind::Union(..) => "?".into(),
        Kind::List(_) | Kind::Map(_) => format!("? extends {}", arguments(kind, path)[0]),
        _ => boxed(kind),
    };
    match kind {
        Kind::Union(_, members) => members.iter().flat_map(|member| arguments(member, path)).collect(),
        Kind::Optional(inner) => arguments(inner, path),
        Kind::Path => vec![path.into()],
        Kind::List(inner) => vec![format!("List<{}>", element(inner))],
        Kind::Map(inner) => vec![format!("Map<String, {}>", element(inner))],
        _ => vec![result(kind)],
    }
}

fn result(kind: &Kind) -> String {
    match kind {
        Kind::None | Kind::Bool | Kind::Int | Kind::Float => boxed(kind).to_lowercase(),
        _ => boxed(kind),
    }
}

fn boxed(kind: &Kind) -> String {
    match kind {
        Kind::None => "Void".into(),
        Kind::Bool => "Boolean".into(),
        Kind::Int => "Long".into(),
        Kind::Float => "Double".into(),
        Kind::Text => "String".into(),
        Kind::Path => "Path".into(),
        Kind::Bytes => "byte[]".into(),
        Kind::Any => "Object".into(),
        Kind::List(inner) => format!("List<{}>", boxed(inner)),
        Kind::Map(inner) => format!("Map<String, {}>", boxed(inner)),
        Kind::Optional(inner) => format!("Optional<{}>", boxed(inner)),
        Kind::Class(name) | Kind::Record(Struct { name, .. }) | Kind::Options(Struct { name, .. }) => (*name).into(),
        Kind::Union(_, members) => boxed(&members[0]),
    }
}

/// What gives the untyped `item` its type. Lambdas within lambdas need names of their own, hence the `depth`.
fn read(kind: &Kind, item: &str, depth: usize) -> String {
    let each =
        |how, inner| format!("Items.{how}({item}, it{depth} -> {})", read(inner, &format!("it{depth}"), depth + 1));
    match kind {
        Kind::List(inner) => each("list", inner),
        Kind::Map(inner) => each("map", inner),
        Kind::Optional(inner) => each("optional", inner),
        Kind::Path => format!("Path.of((String) {item})"),
        Kind::Class(name) => format!("new {name}((Handle) {item})"),
        Kind::Record(record) => format!("new {}((Map<?, ?>) {item})", record.name),
        Kind::Union(_, members) if members[0] == Kind::Text => format!("{item}.toString()"),
        _ => format!("({}) {item}", boxed(kind)),
    }
}

fn name(snake: &str) -> String {
    unreserved(&snake.to_lower_camel_case(), RESERVED)
}
