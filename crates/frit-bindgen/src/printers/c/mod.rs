//! C: `frit.h` has the types and the documented prototypes, and `detail/calls.h` their inline bodies.
//!
//! A type has a *slug*, such as `tensor_map`, which names it and its conversions `frit_put_*` and `frit_get_*`.

pub mod shared;

use frit_api::{ERRORS, Field, Kind, Method, methods};
use heck::{ToShoutySnakeCase, ToSnakeCase};

use self::shared::{document, escape, fields, given, header, taken, within, wrapped};
use crate::api::Api;
use crate::code::Code;

pub fn print(api: &Api) -> Vec<Code> {
    let errors = header("c/include/frit/errors.h", |code| {
        code.block("typedef enum frit_error {", "} frit_error;", |code| {
            code.line("FRIT_OK,");
            for (_, name, doc) in ERRORS {
                code.comment("/// ", doc);
                code.line(format!("FRIT_ERROR_{},", name.to_shouty_snake_case()));
            }
        });
    });
    let public = header("c/include/frit/frit.h", |code| {
        code.line(
            "// Every call takes a `frit_scope`, which owns its result and holds its error.\n#include \"scope.h\"",
        );
        for class in &api.classes {
            document(code, class.doc);
            code.line(format!("typedef struct frit_{0} frit_{0};", class.name.to_snake_case()));
        }
        types(taken().chain(given())).iter().for_each(|kind| declare_type(code, kind));
        let groups = api.classes.iter().map(|class| (class.name, &class.methods));
        for (title, methods) in [("Functions", &api.functions)].into_iter().chain(groups) {
            code.line(format!("\n// ---- {title} ----"));
            for method in methods {
                document(code, &method.doc);
                code.line(signature(method, ";"));
            }
        }
        code.line("\n#include \"detail/calls.h\"");
    });
    let calls = header("c/include/frit/detail/calls.h", |code| {
        code.line("#include \"convert.h\"\n");
        api.classes.iter().for_each(|class| code.line(format!("FRIT_DEFINE_CLASS({})", class.name.to_snake_case())));
        types(taken()).iter().for_each(|kind| define_put(code, kind));
        types(given()).iter().for_each(|kind| define_get(code, kind));
        methods().iter().for_each(|method| define_call(code, method));
    });
    vec![errors, public, calls]
}

fn declare_type(code: &mut Code, kind: &Kind) {
    let name = c_type(kind);
    let element = match kind {
        Kind::List(inner) => c_type(inner),
        Kind::Map(inner) => {
            let (entry, value) = (format!("frit_{}_entry", slug(inner)), declaration(inner, "value"));
            code.line(format!("\ntypedef struct {entry} {{\n    const char *name;\n    {value};\n}} {entry};"));
            entry
        }
        Kind::Record(about) | Kind::Options(about) => {
            document(code, &about.doc);
            return code.block(format!("typedef struct {name} {{"), &format!("}} {name};"), |code| {
                for field in fields(kind) {
                    code.comment("/// ", &field.doc);
                    code.line(declaration(&field.kind, &escape(field.name)) + ";");
                }
            });
        }
        _ => return,
    };
    let items = if element.ends_with('*') { format!("{element}const *") } else { format!("const {element} *") };
    code.line(format!("\ntypedef struct {name} {{\n    {items}items;\n    size_t count;\n}} {name};"));
    code.line(format!("#define {}(...) FRIT_LITERAL({name}, {element}, __VA_ARGS__)", name.to_uppercase()));
}

fn define_put(code: &mut Code, kind: &Kind) {
    match kind {
        Kind::List(inner) => code.line(format!("\nFRIT_DEFINE_PUT_LIST({})", slug(inner))),
        Kind::Map(inner) => code.line(format!("\nFRIT_DEFINE_PUT_MAP({})", slug(inner))),
        Kind::Options(about) => {
            code.block(format!("\nstatic inline frit_item *frit_put_{0}(frit_{0} it) {{", slug(kind)), "}", |code| {
                code.block("frit_field fields[] = {", "};", |code| {
                    for Field { name, kind, .. } in fields(kind) {
                        code.line(format!("{{\"{name}\", {}}},", put(&kind, &format!("it.{}", escape(name)))));
                    }
                });
                code.line(format!("return frit_put_fields(fields, {});", about.fields.len()));
            });
        }
        _ => {}
    }
}

fn define_get(code: &mut Code, kind: &Kind) {
    let define = |what, inner| format!("\nFRIT_DEFINE_GET_{what}({}, {})", slug(inner), c_type(inner));
    match kind {
        Kind::List(inner) => code.line(define("LIST", inner)),
        Kind::Map(inner) => code.line(define("MAP", inner)),
        Kind::Record(about) => {
            let head = format!("\nstatic inline frit_{0} frit_get_{0}", slug(kind));
            code.block(head + "(frit_scope *scope, const frit_item *item) {", "}", |code| {
                code.line(declaration(kind, "it;"));
                for (at, Field { name, kind, .. }) in about.fields.iter().enumerate() {
                    code.line(format!(
                        "it.{} = frit_get_{}(scope, frit_item_at(item, {at}));",
                        escape(name),
                        slug(kind)
                    ));
                }
                code.line("return it;");
            });
        }
        _ => {}
    }
}

fn define_call(code: &mut Code, method: &Method) {
    code.line("");
    code.block(signature(method, " {"), "}", |code| {
        let (path, count) = (method.path(), method.params.len());
        if count > 0 {
            code.line(wrapped("frit_item *given[] = {", method.params.iter().map(|it| parameter(it).1), "};"));
        }
        let call = format!("frit_scope_call(scope, \"{path}\", {}, {count})", if count > 0 { "given" } else { "NULL" });
        code.line(match &method.result {
            Kind::None => format!("{call};"),
            result => format!("return frit_get_{}(scope, {call});", slug(result)),
        });
    });
}

fn signature(method: &Method, end: &str) -> String {
    let prefix = if method.owner == "frit" { String::new() } else { method.owner.to_snake_case() + "_" };
    let head = format!("static inline {}(", declaration(&method.result, &format!("frit_{prefix}{}", method.name)));
    let params = ["frit_scope *scope".into()].into_iter().chain(method.params.iter().map(|it| parameter(it).0));
    wrapped(&head, params, &format!("){end}"))
}

/// Its declaration, and its item. Options and numbers that may be left out come by a pointer that may be null.
fn parameter(Field { name, kind, .. }: &Field) -> (String, String) {
    let name = if matches!(*name, "scope" | "given") { format!("{name}_") } else { escape(name) };
    let inner = kind.clone().required();
    if kind.is_optional() && matches!(inner, Kind::Options(_) | Kind::Bool | Kind::Int | Kind::Float) {
        (format!("const {} *{name}", c_type(&inner)), format!("{name} ? {} : NULL", put(&inner, &format!("*{name}"))))
    } else {
        (declaration(kind, &name), put(kind, &name))
    }
}

fn put(kind: &Kind, value: &str) -> String {
    let item = format!("frit_put_{}({value})", slug(kind));
    let may_be_unset = matches!(kind, Kind::Optional(inner) if matches!(**inner, Kind::List(_) | Kind::Map(_)));
    if may_be_unset { format!("FRIT_IS_SET({value}) ? {item} : NULL") } else { item }
}

fn slug(kind: &Kind) -> String {
    match kind {
        Kind::Path => "text".into(),
        Kind::List(inner) => slug(inner) + "_list",
        Kind::Map(inner) => slug(inner) + "_map",
        Kind::Optional(inner) => match slug(inner) {
            plain if matches!(&*plain, "bool" | "int" | "float" | "text") => format!("optional_{plain}"),
            other => other,
        },
        Kind::Class(name) => name.to_snake_case(),
        Kind::Record(about) | Kind::Options(about) => about.name.to_snake_case(),
        Kind::Union(_, members) => slug(&members[0]),
        plain => format!("{plain:?}").to_lowercase(),
    }
}

fn c_type(kind: &Kind) -> String {
    match &*slug(kind) {
        "none" => "void".into(),
        "bool" => "bool".into(),
        "int" => "int64_t".into(),
        "float" => "double".into(),
        "text" | "optional_text" => "const char *".into(),
        slug if frit_api::CLASSES.iter().any(|(class, _)| class.to_snake_case() == slug) => format!("frit_{slug} *"),
        slug => format!("frit_{slug}"),
    }
}

fn declaration(kind: &Kind, name: &str) -> String {
    format!("{} {name}", c_type(kind)).replace("* ", "*")
}

/// The types that C needs for these kinds, once each. Of a union it offers the first member.
fn types(kinds: impl Iterator<Item = &'static Kind>) -> Vec<Kind> {
    let (mut all, mut seen) = (within(kinds, 1), std::collections::HashSet::new());
    all.retain(|kind| seen.insert(slug(kind)));
    all
}
