//! C++: `api.hpp` has the documented declarations, and `detail/calls.hpp` their inline bodies.

use frit_api::{ERRORS, Field, Kind, Method, Pace};
use heck::ToShoutySnakeCase;

use super::c::shared::{document, escape, fields, given, header, taken, within, wrapped};
use crate::api::{Api, Class, params};
use crate::code::{Code, commas};

pub fn print(api: &Api) -> Vec<Code> {
    // A `std::stop_token` takes its place.
    let classes = Vec::from_iter(api.classes.iter().filter(|class| class.name != "Cancel"));
    let kinds = within(taken().chain(given()), usize::MAX);
    let (records, arguments): (Vec<_>, Vec<_>) = kinds.iter().partition(|kind| matches!(kind, Kind::Record(_)));
    let public = header("cpp/include/frit/api.hpp", |code| {
        code.line("#include \"detail/runtime.hpp\"\n\nnamespace frit {");
        for (_, name, doc) in ERRORS {
            document(code, doc);
            code.line(format!("struct {name}Error : Error {{\n    using Error::Error;\n}};"));
        }
        code.line("");
        classes.iter().for_each(|class| code.line(format!("class {};", class.name)));
        api.records.iter().for_each(|record| code.line(format!("struct {};", record.name)));
        arguments.iter().for_each(|kind| declare_type(code, kind));
        classes.iter().for_each(|class| declare_class(code, class));
        records.iter().for_each(|kind| declare_type(code, kind));
        api.functions.iter().for_each(|method| declare_method(code, method));
        code.line("\n} // namespace frit\n\n#include \"detail/calls.hpp\"");
    });
    let calls = header("cpp/include/frit/detail/calls.hpp", |code| {
        code.line("namespace frit {\n");
        code.block("inline void detail::fail(std::int64_t code, const std::string &message) {", "}", |code| {
            for (_, name, _) in ERRORS {
                let constant = name.to_shouty_snake_case();
                code.line(format!("if (code == FRIT_ERROR_{constant}) throw {name}Error(message);"));
            }
            code.line("throw Error(message);");
        });
        kinds.iter().for_each(|kind| define_conversion(code, kind));
        let methods = classes.iter().flat_map(|class| &class.methods);
        api.functions.iter().chain(methods).for_each(|method| define_method(code, method));
        code.line("\n} // namespace frit");
    });
    vec![public, calls]
}

fn declare_type(code: &mut Code, kind: &Kind) {
    match kind {
        Kind::Record(about) | Kind::Options(about) => {
            let (mut fields, is_options) = (fields(kind), kind.is_optional());
            if is_options {
                // Designated initializers must keep the order of the fields, so it has to be one that is known.
                fields.sort_by_key(|field| field.name);
            }
            document(code, &about.doc);
            code.block(format!("struct {} {{", about.name), "};", |code| {
                for Field { name, doc, kind } in fields {
                    code.comment("/// ", &doc);
                    code.line(format!("{} {}{};", owned(&kind), escape(name), if is_options { "{}" } else { "" }));
                }
            });
        }
        Kind::Union(name, members) => {
            let members = Vec::from_iter(members.iter().filter(|member| **member != Kind::Any));
            let variant = format!("std::variant<{}>", commas(members.iter().map(|member| owned(member))));
            match members.iter().find_map(|it| if let Kind::List(inner) = it { Some(owned(inner)) } else { None }) {
                Some(inner) => code.block(format!("\nstruct {name} : {variant} {{"), "};", |code| {
                    code.line("using variant::variant;");
                    code.line(format!("{name}(std::initializer_list<{inner}> all) : variant(std::vector(all)) {{}}"));
                }),
                None if members.len() == 1 => code.line(format!("\nusing {name} = {};", owned(members[0]))),
                None => code.line(format!("\nusing {name} = {variant};")),
            }
        }
        _ => {}
    }
}

fn declare_class(code: &mut Code, class: &Class) {
    let (name, base) = (class.name, if class.element().is_some() { "Stream" } else { "Object" });
    document(code, class.doc);
    code.block(format!("class {name} : public detail::{base} {{\npublic:"), "};", |code| {
        code.line(format!("explicit {name}(detail::Item item) : {base}(std::move(item)) {{}}"));
        class.methods.iter().for_each(|method| declare_method(code, method));
        if class.element().is_some() {
            document(code, "Reads what is left, as a range-based `for` does.");
            code.line("auto begin() const;\nstd::default_sentinel_t end() const { return {}; }");
        }
    });
}

fn declare_method(code: &mut Code, method: &Method) {
    let lead = match method.name {
        "new" => format!("{}{}", if method.params.is_empty() { "" } else { "explicit " }, method.owner),
        name => {
            let place = if method.is_static() && method.owner != "frit" { "static " } else { "" };
            format!("{place}{} {}", owned(&method.result), escape(name))
        }
    };
    document(code, &method.doc);
    code.line(signature(&lead, method, " = {}", ";"));
}

fn define_method(code: &mut Code, method: &Method) {
    let (owner, result, (required, optional)) = (method.owner, owned(&method.result), params(method));
    let this = (!method.is_static()).then(|| "*this".into());
    let arguments = this.into_iter().chain(required.iter().chain(optional).map(argument));
    let (path, stop) = (method.path(), if can_stop(method) { "stop" } else { "{}" });
    let call = |open: &str, close: &str| {
        let open = format!("{open}detail::call<{result}>(\"{path}\", {stop}, {{");
        wrapped(&open, arguments.map(|it| format!("detail::put({it})")), &format!("}}){close}"))
    };
    code.line("");
    if method.name == "new" {
        let open = signature(&format!("inline {owner}::{owner}"), method, "", "");
        return code.block(open, "", |code| code.line(call(": Object(", ") {}")));
    }
    let prefix = if owner == "frit" { String::new() } else { format!("{owner}::") };
    let open = signature(&format!("inline {result} {prefix}{}", escape(method.name)), method, "", " {");
    code.block(open, "}", |code| code.line(call("return ", ";")));
    if method.name == "next" {
        code.line(format!("\ninline auto {owner}::begin() const {{\n    return detail::Reader(*this);\n}}"));
    }
}

fn define_conversion(code: &mut Code, kind: &Kind) {
    let (name, fields) = (owned(kind), fields(kind).into_iter());
    let (head, body) = match kind {
        Kind::Options(_) => {
            let entries = fields.map(|Field { name, .. }| format!("{{\"{name}\", put(it.{})}}", escape(name)));
            (format!("detail::Item detail::put(const {name} &it)"), wrapped("return put_fields({", entries, "});"))
        }
        Kind::Record(_) => {
            let values =
                (0..).zip(fields).map(|(at, it)| format!("get<{}>(frit_item_at(item, {at}))", owned(&it.kind)));
            (format!("{name} detail::get<{name}>(const frit_item *item)"), wrapped("return {", values, "};"))
        }
        _ => return,
    };
    code.block(format!("\ntemplate <> inline {head} {{"), "}", |code| code.line(body));
}

fn signature(lead: &str, method: &Method, default: &str, end: &str) -> String {
    let (required, optional) = params(method);
    let stop = can_stop(method).then(|| "std::stop_token stop".into());
    let last = optional.iter().map(parameter).chain(stop).map(|declared| declared + default);
    let close = format!("){}{end}", if method.is_static() { "" } else { " const" });
    wrapped(&format!("{lead}("), required.iter().map(parameter).chain(last), &close)
}

fn can_stop(method: &Method) -> bool {
    matches!(method.pace, Pace::Slow | Pace::Long)
}

fn argument(param: &Field) -> String {
    if param.name == "stop" { "stop_".into() } else { escape(param.name) }
}

fn parameter(param: &Field) -> String {
    let name = argument(param);
    match &param.kind {
        Kind::Text => format!("std::string_view {name}"),
        Kind::Bytes => format!("std::span<const std::byte> {name}"),
        kind @ (Kind::Bool | Kind::Int | Kind::Float) => format!("{} {name}", owned(kind)),
        kind => format!("const {} &{name}", owned(kind)),
    }
}

fn owned(kind: &Kind) -> String {
    match kind {
        Kind::None => "void".into(),
        Kind::Bool => "bool".into(),
        Kind::Int => "std::int64_t".into(),
        Kind::Float => "double".into(),
        Kind::Text | Kind::Any => "std::string".into(),
        Kind::Path => "std::filesystem::path".into(),
        Kind::Bytes => "std::vector<std::byte>".into(),
        Kind::List(inner) => format!("std::vector<{}>", owned(inner)),
        Kind::Map(inner) => format!("std::map<std::string, {}>", owned(inner)),
        Kind::Optional(inner) if matches!(**inner, Kind::List(_) | Kind::Map(_)) => owned(inner),
        Kind::Optional(inner) => format!("std::optional<{}>", owned(inner)),
        Kind::Class(name) | Kind::Union(name, _) => (*name).into(),
        Kind::Record(about) | Kind::Options(about) => about.name.into(),
    }
}
