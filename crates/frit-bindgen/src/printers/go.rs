//! Go: types with tags, which the runtime converts by reflection, and one line for each method.

use frit_api::{ERRORS, Field, Kind, Method, Pace};
use heck::{ToLowerCamelCase, ToSnakeCase, ToUpperCamelCase};

use super::c::shared::{fields, given, taken, within};
use crate::api::{Api, Class};
use crate::code::{Code, commas, unreserved};

/// Keywords, and the names that the bodies use.
const RESERVED: &str = "break case chan const continue default defer else fallthrough for func go goto if import \
    interface map package range return select struct switch type var build call context ctx do must";
const SPELLINGS: &[&str] = &["DType", "HVP", "ID", "IDs", "IO", "JSON", "JVP", "KL", "KV", "RMS", "SAE", "VJP", "WAV"];

pub fn print(api: &Api) -> Vec<Code> {
    let mut code = Code::new("go/api.go", "//", "\t");
    code.line("\npackage frit\n\nimport (\n\t\"context\"\n\t\"iter\"\n)\n\n// The kinds of error.");
    code.block("const (", ")", |code| {
        for (number, (_, name, doc)) in (1..).zip(ERRORS) {
            let name = exported(name);
            code.comment("// ", &format!("Err{name}: {doc}"));
            code.line(format!("Err{name} ErrorKind = {number}"));
        }
    });
    code.block("\nvar kindNames = [...]string{", "}", |code| {
        ERRORS.iter().for_each(|(_, name, _)| code.line(format!("\"{}\",", name.to_snake_case().replace('_', " "))));
    });
    within(taken().chain(given()), usize::MAX).iter().for_each(|kind| print_type(&mut code, kind));
    api.functions.iter().for_each(|method| print_method(&mut code, method));
    // A `context.Context` takes its place.
    api.classes.iter().filter(|class| class.name != "Cancel").for_each(|class| print_class(&mut code, class));
    vec![code]
}

fn print_type(code: &mut Code, kind: &Kind) {
    let name = element(kind);
    match kind {
        Kind::Record(about) | Kind::Options(about) => {
            document(code, &name, &about.doc);
            code.block(format!("type {name} struct {{"), "}", |code| {
                for field in fields(kind) {
                    // An option of text is unset if it is empty, which spares its users a pointer.
                    let is_text = kind.is_optional() && go_type(&field.kind) == "*string";
                    let go_type = if is_text { "string".into() } else { go_type(&field.kind) };
                    code.comment("// ", &field.doc);
                    code.line(format!("{} {go_type} `frit:\"{}\"`", exported(field.name), field.name));
                }
            });
        }
        Kind::Union(_, members) => {
            document(code, &name, &format!("One of {}.", commas(members.iter().map(go_type))));
            code.line(format!("type {name} = any"));
        }
        _ => {}
    }
}

fn print_class(code: &mut Code, class: &Class) {
    let first = class.methods.iter().find(|method| !method.is_static());
    let (name, this) = (class.name, first.map_or("it".into(), |method| local(&method.params[0])));
    let receiver = format!("func ({this} *{name})");
    document(code, name, class.doc);
    code.line(format!("type {name} object\n\n{receiver} handle() *object {{\n\treturn (*object)({this})\n}}"));
    document(code, "Close", "Frees it without waiting for the garbage collector. Calls that are under way finish.");
    code.line(format!("{receiver} Close() error {{\n\treturn {this}.handle().close()\n}}"));
    if let Some(element) = class.element().as_ref().map(go_type) {
        document(code, "All", "What is left. An error is the last thing that it yields.");
        code.line(format!("{receiver} All(ctx context.Context) iter.Seq2[{element}, error] {{"));
        code.line(format!("\treturn stream[{element}](ctx, \"{name}.next\", {this})\n}}"));
    }
    class.methods.iter().for_each(|method| print_method(code, method));
}

fn print_method(code: &mut Code, method: &Method) {
    let mut params = method.params.iter().map(|param| format!("{} {}", local(param), go_type(&param.kind)));
    let receiver =
        (!method.is_static()).then(|| params.next()).flatten().map_or(String::new(), |it| format!("({it}) "));
    let name = match (method.owner, method.name) {
        (owner, "new") => format!("New{owner}"),
        (owner, name) if method.is_static() && owner != "frit" => format!("{owner}{}", exported(name)),
        (_, name) => exported(name),
    };
    let waits = matches!(method.pace, Pace::Slow | Pace::Long);
    let params = commas(waits.then(|| "ctx context.Context".into()).into_iter().chain(params));
    let arguments = commas([format!("\"{}\"", method.path())].into_iter().chain(method.params.iter().map(local)));
    let (ctx, result) = (if waits { "ctx" } else { "context.Background()" }, go_type(&method.result));
    let (returns, body) = match method.result {
        Kind::None => ("error".into(), format!("do({ctx}, {arguments})")),
        Kind::Class("Value") if !waits => (result, format!("build({arguments})")),
        _ if method.params.is_empty() && !waits => (result.clone(), format!("must[{result}]({arguments})")),
        _ => (format!("({result}, error)"), format!("call[{result}]({ctx}, {arguments})")),
    };
    document(code, &name, &method.doc);
    code.line(format!("func {receiver}{name}({params}) {returns} {{\n\treturn {body}\n}}"));
}

fn document(code: &mut Code, name: &str, doc: &str) {
    code.line("");
    code.comment("// ", &format!("{name}: {doc}"));
}

fn exported(name: &str) -> String {
    let spelling = |word: &str| SPELLINGS.iter().copied().find(|known| known.eq_ignore_ascii_case(word));
    name.split('_').map(|word| spelling(word).map_or_else(|| word.to_upper_camel_case(), Into::into)).collect()
}

fn local(param: &Field) -> String {
    unreserved(&param.name.to_lower_camel_case(), RESERVED)
}

fn go_type(kind: &Kind) -> String {
    match kind {
        Kind::None | Kind::Any => "any".into(),
        Kind::Bool => "bool".into(),
        Kind::Int => "int".into(),
        Kind::Float => "float64".into(),
        Kind::Text | Kind::Path => "string".into(),
        Kind::Bytes => "[]byte".into(),
        Kind::List(inner) => format!("[]{}", element(inner)),
        Kind::Map(inner) => format!("map[string]{}", element(inner)),
        Kind::Optional(inner) => match **inner {
            Kind::Bool | Kind::Int | Kind::Float | Kind::Text | Kind::Path | Kind::Record(_) => {
                format!("*{}", go_type(inner))
            }
            _ => go_type(inner),
        },
        Kind::Class(name) => format!("*{name}"),
        Kind::Record(about) => about.name.into(),
        Kind::Options(about) => format!("*{}", about.name),
        Kind::Union(name, _) => exported(name),
    }
}

/// Options come by a pointer only where they may be left out.
fn element(kind: &Kind) -> String {
    if let Kind::Options(about) = kind { about.name.into() } else { go_type(kind) }
}
