//! TypeScript, for Node.js and for the browser. What computes gives a promise, and takes a signal among its options.

use std::collections::BTreeMap;

use frit_api::{ERRORS, Field, Kind, MAX_DEPTH, Method, Pace, Struct, methods};
use heck::ToLowerCamelCase;

use crate::api::{Api, Class, params};
use crate::code::{Code, commas, unreserved};

const IMPORTS: &str = r#"
import { NativeArray } from "./arrays.js";
import { type Abortable, NativeObject, NativeStream, call, construct, fields, register, start } from "./runtime.js";
"#;

/// What cannot name a parameter or a function. A method or a field may have any name.
const RESERVED: &str = "arguments await break case catch class const continue debugger default delete do else enum eval \
    export extends false finally for function if implements import in instanceof interface let new null package private \
    protected public return static super switch this throw true try typeof var void while with yield";

pub fn print(api: &Api) -> Vec<Code> {
    let mut code = Code::new("node/lib/api.ts", "//", "  ");
    code.line(IMPORTS);
    let mut unions = BTreeMap::new();
    let given = methods().iter().flat_map(|method| &method.params).chain(api.options.iter().flat_map(|it| &it.fields));
    given.for_each(|field| find_unions(&field.kind, &mut unions));
    unions.iter().for_each(|(name, members)| code.line(format_args!("export type {name} = {members};")));
    code.line("");

    api.options.iter().for_each(|it| interface(&mut code, it, |kind| format!("?: {} | undefined", argument(kind))));
    api.records.iter().for_each(|it| record(&mut code, it));
    api.functions.iter().for_each(|it| method(&mut code, it));
    // An `AbortSignal` takes the place of `Cancel`.
    let classes = Vec::from_iter(api.classes.iter().filter(|class| class.name != "Cancel"));
    classes.iter().for_each(|it| class(&mut code, it));
    code.line(format_args!("register({{ {} }});", commas(classes.iter().map(|class| class.name))));
    vec![code, kinds()]
}

fn kinds() -> Code {
    let mut code = Code::new("node/lib/kinds.ts", "//", "  ");
    code.line(format_args!("\nexport const MAX_DEPTH = {MAX_DEPTH};\n"));
    code.block("export const ERROR_KINDS = [", "] as const;\n", |code| {
        ERRORS.iter().for_each(|(_, name, _)| code.line(format_args!("{name:?},")));
    });
    let meanings = String::from_iter(ERRORS.iter().map(|(_, name, doc)| format!("\n- `{name}`: {doc}")));
    document(&mut code, &format!("What has gone wrong.{meanings}"));
    code.line("export type ErrorKind = (typeof ERROR_KINDS)[number];");
    code
}

fn find_unions(kind: &Kind, found: &mut BTreeMap<&str, String>) {
    match kind {
        Kind::List(inner) | Kind::Map(inner) | Kind::Optional(inner) => find_unions(inner, found),
        Kind::Union(name, members) => {
            found.insert(name, either(members.iter().map(argument)));
            members.iter().for_each(|member| find_unions(member, found));
        }
        _ => {}
    }
}

fn interface(code: &mut Code, Struct { name, doc, fields }: &Struct, typed: fn(&Kind) -> String) {
    document(code, doc);
    code.block(format_args!("export interface {name} {{"), "}\n", |code| {
        for field in fields {
            document(code, &field.doc);
            code.line(format_args!("{}{};", field.name.to_lower_camel_case(), typed(&field.kind)));
        }
    });
}

fn record(code: &mut Code, record: &Struct) {
    interface(code, record, |kind| format!(": {}", result(kind)));
    code.block(format_args!("const to{0} = (it: any): {0} => ({{", record.name), "});\n", |code| {
        for Field { name, kind, .. } in &record.fields {
            code.line(format_args!("{}: {},", name.to_lower_camel_case(), read(kind, &format!("it.{name}"))));
        }
    });
}

fn class(code: &mut Code, class: &Class) {
    let base = match class.element() {
        Some(element) => format!("NativeStream<{}>", result(&element)),
        None => if class.name == "Tensor" { "NativeArray" } else { "NativeObject" }.into(),
    };
    document(code, class.doc);
    code.block(format_args!("export class {} extends {base} {{", class.name), "}\n", |code| {
        class.methods.iter().for_each(|it| method(code, it));
    });
}

fn method(code: &mut Code, method: &Method) {
    let (required, mut optional) = params(method);
    let is_async = matches!(method.pace, Pace::Slow | Pace::Long);
    let mut last = is_async.then(|| "options?: Abortable".to_owned());
    if is_async && let [others @ .., Field { kind: Kind::Options(options), .. }] = optional {
        (optional, last) = (others, Some(format!("options?: {} & Abortable", options.name)));
    }
    let declare = |it: &Field, mark| format!("{}{mark}: {}", variable(it.name), argument(&it.kind));
    let list =
        commas(required.iter().map(|it| declare(it, "")).chain(optional.iter().map(|it| declare(it, "?"))).chain(last));

    let pass =
        |it: &Field| if has_options(&it.kind) { format!("fields({})", variable(it.name)) } else { variable(it.name) };
    let this = (!method.is_static()).then(|| "this".to_owned());
    let row =
        format!("{:?}, [{}]", method.path(), commas(this.into_iter().chain(required.iter().chain(optional).map(pass))));
    let (mark, kind, call) = match is_async {
        true => ("async ", format!("Promise<{}>", result(&method.result)), format!("await start({row}, options)")),
        false => ("", result(&method.result), format!("call({row})")),
    };
    let name = if method.name == "new" { "create".into() } else { method.name.to_lower_camel_case() };
    let head = match method {
        Method { owner: "frit", .. } => format!("export {mark}function {}", variable(method.name)),
        _ if method.is_static() => format!("static {mark}{name}"),
        Method { pace: Pace::Property, .. } => format!("get {name}"),
        _ => format!("{mark}{name}"),
    };
    // A constructor cannot wait.
    let (head, body) = match method.name == "new" && !is_async {
        true => (format!("constructor({list})"), format!("super(construct({row}));")),
        false => (format!("{head}({list}): {kind}"), format!("return {};", read(&method.result, &call))),
    };
    document(code, &method.doc);
    code.block(format_args!("{head} {{"), "}\n", |code| code.line(body));
}

fn has_options(kind: &Kind) -> bool {
    match kind {
        Kind::List(inner) | Kind::Optional(inner) => has_options(inner),
        Kind::Union(_, members) => members.iter().any(has_options),
        _ => matches!(kind, Kind::Options(_)),
    }
}

fn argument(kind: &Kind) -> String {
    match kind {
        Kind::Int => "number | bigint".into(),
        Kind::Bytes => "ArrayBufferView | ArrayBuffer".into(),
        Kind::List(inner) => format!("ReadonlyArray<{}>", argument(inner)),
        Kind::Map(inner) => format!("Readonly<Record<string, {}>>", argument(inner)),
        Kind::Optional(inner) => format!("{} | undefined", argument(inner)),
        Kind::Union(name, _) => (*name).into(),
        _ => result(kind),
    }
}

fn result(kind: &Kind) -> String {
    match kind {
        Kind::None => "void".into(),
        Kind::Bool => "boolean".into(),
        Kind::Int | Kind::Float => "number".into(),
        Kind::Text | Kind::Path => "string".into(),
        Kind::Bytes => "Uint8Array".into(),
        Kind::Any => "object | number | boolean".into(),
        Kind::List(inner) => format!("Array<{}>", result(inner)),
        Kind::Map(inner) => format!("Record<string, {}>", result(inner)),
        Kind::Optional(inner) => format!("{} | undefined", result(inner)),
        Kind::Class(name) | Kind::Record(Struct { name, .. }) | Kind::Options(Struct { name, .. }) => (*name).into(),
        Kind::Union(_, members) => either(members.iter().map(result)),
    }
}

fn either(types: impl Iterator<Item = String>) -> String {
    let all = Vec::from_iter(types).join(" | ");
    let mut members = Vec::from_iter(all.split(" | "));
    members.dedup();
    members.join(" | ")
}

/// What gives the fields of the records in `item` their names in JavaScript.
fn read(kind: &Kind, item: &str) -> String {
    match kind {
        Kind::Record(record) => format!("to{}({item})", record.name),
        Kind::List(inner) | Kind::Map(inner) | Kind::Optional(inner) if read(inner, "it") != "it" => {
            let reader = match &**inner {
                Kind::Record(record) => format!("to{}", record.name),
                _ => format!("((it: any) => {})", read(inner, "it")),
            };
            match kind {
                Kind::List(_) if item.starts_with("await") => format!("({item}).map({reader})"),
                Kind::List(_) => format!("{item}.map({reader})"),
                Kind::Map(_) => {
                    format!("Object.fromEntries(Object.entries({item}).map(([key, it]) => [key, {reader}(it)]))")
                }
                _ => format!("((it: any) => (it === undefined ? it : {reader}(it)))({item})"),
            }
        }
        _ => item.into(),
    }
}

fn document(code: &mut Code, doc: &str) {
    let doc = doc.replace("*/", r"*\/");
    if doc.len() <= 110 && !doc.contains('\n') {
        return code.line(format_args!("/** {doc} */"));
    }
    code.line("/**");
    code.comment(" * ", &doc);
    code.line(" */");
}

fn variable(snake: &str) -> String {
    unreserved(&snake.to_lower_camel_case(), RESERVED)
}
