//! Ruby: the methods with YARD comments, and their types in RBS. Options are keywords, and records are `Data`.

use frit_api::{ERRORS, Field, Kind, Method, Pace, Struct};
use heck::ToSnakeCase;

use crate::api::{Api, Class, params};
use crate::code::{Code, commas};

pub fn print(api: &Api) -> Vec<Code> {
    // Interrupting a thread takes the place of `Cancel`.
    let classes = Vec::from_iter(api.classes.iter().filter(|class| class.name != "Cancel"));
    vec![source(api, &classes), signatures(api, &classes)]
}

fn source(api: &Api, classes: &[&Class]) -> Code {
    let mut code = Code::new("ruby/lib/frit/api.rb", "#", "  ");
    code.block("# frozen_string_literal: true\n\nmodule Frit", "end", |code| {
        for (_, name, doc) in ERRORS {
            code.comment("# ", doc);
            code.block(format_args!("class {name}Error < Error"), "end\n", |code| {
                code.line(format_args!("def kind = :{}", name.to_snake_case()));
            });
        }
        code.block("ERRORS = [", "].freeze\nprivate_constant :ERRORS\n", |code| {
            code.comment("", &commas(ERRORS.iter().map(|(_, name, _)| format!("{name}Error"))));
        });
        for Struct { name, doc, fields } in &api.records {
            code.comment("# ", doc);
            fields.iter().for_each(|it| code.comment("# ", &format!("@attr_reader {} {}", it.name, it.doc)));
            code.line(format_args!(
                "{name} = Data.define({})\n",
                commas(fields.iter().map(|it| format!(":{}", it.name)))
            ));
        }
        api.functions.iter().for_each(|function| method(code, function));
        for class in classes {
            code.comment("# ", class.doc);
            let base = if class.element().is_some() { "NativeStream" } else { "NativeObject" };
            code.block(format_args!("class {} < {base}", class.name), "end\n", |code| {
                class.methods.iter().for_each(|it| method(code, it));
            });
        }
    });
    code
}

fn method(code: &mut Code, method: &Method) {
    let (required, optional) = params(method);
    code.comment("# ", &method.doc);
    let mut list = Vec::from_iter(required.iter().map(|it| it.name.to_owned()));
    for Field { name, kind, .. } in optional {
        let Kind::Options(options) = kind else {
            list.push(format!("{name} = nil"));
            continue;
        };
        list.push(format!("**{name}"));
        for it in &options.fields {
            code.comment("# ", &format!("@option {name} :{} {}", it.name, it.doc));
        }
    }
    let this = (!method.is_static()).then(|| "self".to_owned());
    let given = required.iter().chain(optional).map(|it| match it.kind {
        Kind::Bytes => format!("Items::Bytes.new({})", it.name),
        _ => it.name.into(),
    });
    let how = if matches!(method.pace, Pace::Slow | Pace::Long) { "call_slowly" } else { "call" };
    let call =
        format!("Items.{how}({})", commas([format!("{:?}", method.path())].into_iter().chain(this).chain(given)));
    let body = if method.name == "new" { format!("super({call})") } else { read(&method.result, &call, 0) };
    let list = if list.is_empty() { String::new() } else { format!("({})", commas(list)) };
    code.block(format_args!("def {}{list}", name(method)), "end\n", |code| code.line(body));
}

/// What makes the classes and records within a plain `item`. Nested blocks need names of their own, hence the `depth`.
fn read(kind: &Kind, item: &str, depth: usize) -> String {
    let variable = format!("it{depth}");
    let each = |how, inner| match read(inner, &variable, depth + 1) {
        same if same == variable => item.into(),
        made => format!("{item}{how} {{ |{variable}| {made} }}"),
    };
    match kind {
        Kind::List(inner) => each(".map", inner),
        Kind::Map(inner) => each(".transform_values", inner),
        Kind::Optional(inner) => each("&.then", inner),
        Kind::Class(name) => format!("{name}.wrap({item})"),
        Kind::Record(Struct { name, fields, .. }) => {
            let values = fields.iter().map(|it| read(&it.kind, &format!("{variable}[{:?}]", it.name), depth + 1));
            let values = commas(values.map(|value| format!("\n{value}"))).replace('\n', "\n    ");
            format!("{item}.then do |{variable}|\n  {name}.new({values}\n  )\nend")
        }
        _ => item.into(),
    }
}

fn signatures(api: &Api, classes: &[&Class]) -> Code {
    let mut code = Code::new("ruby/sig/frit/api.rbs", "#", "  ");
    code.block("\nmodule Frit", "end", |code| {
        ERRORS.iter().for_each(|(_, name, _)| code.line(format_args!("class {name}Error < Error\nend\n")));
        for Struct { name, fields, .. } in &api.records {
            code.block(format_args!("class {name} < Data"), "end\n", |code| {
                fields.iter().for_each(|it| code.line(format_args!("attr_reader {}: {}", it.name, result(&it.kind))));
            });
        }
        api.functions.iter().for_each(|function| signature(code, function));
        for class in classes {
            let base = class.element().map_or("NativeObject".into(), |it| format!("NativeStream[{}]", result(&it)));
            code.block(format_args!("\nclass {} < {base}", class.name), "end", |code| {
                class.methods.iter().for_each(|it| signature(code, it));
            });
        }
    });
    code
}

fn signature(code: &mut Code, method: &Method) {
    let (required, optional) = params(method);
    let optional = optional.iter().map(|param| match &param.kind {
        Kind::Options(options) => commas(options.fields.iter().map(|it| format!("\n  {}", keyword(it)))),
        kind => format!("?{} {}", argument(kind), param.name),
    });
    let list = commas(required.iter().map(|it| format!("{} {}", argument(&it.kind), it.name)).chain(optional));
    let result = if method.name == "new" { "void".into() } else { result(&method.result) };
    code.line(format_args!("def {}: ({list}) -> {result}", name(method)));
}

fn keyword(field: &Field) -> String {
    format!("?{}: {}?", field.name, argument(&field.kind))
}

fn argument(kind: &Kind) -> String {
    match kind {
        Kind::Float => "number".into(),
        Kind::Text => "text".into(),
        Kind::Path => "path".into(),
        Kind::List(inner) => format!("Array[{}]", argument(inner)),
        Kind::Map(inner) => format!("Hash[key, {}]", argument(inner)),
        Kind::Optional(inner) => format!("{}?", argument(inner)),
        Kind::Options(options) => format!("{{ {} }}", commas(options.fields.iter().map(keyword))),
        Kind::Union(_, members) => format!("({})", Vec::from_iter(members.iter().map(argument)).join(" | ")),
        _ => result(kind),
    }
}

fn result(kind: &Kind) -> String {
    match kind {
        Kind::None => "nil".into(),
        Kind::Bool => "bool".into(),
        Kind::Int => "Integer".into(),
        Kind::Float => "Float".into(),
        Kind::Text | Kind::Path | Kind::Bytes => "String".into(),
        Kind::Any => "json".into(),
        Kind::List(inner) => format!("Array[{}]", result(inner)),
        Kind::Map(inner) => format!("Hash[String, {}]", result(inner)),
        Kind::Optional(inner) => format!("{}?", result(inner)),
        Kind::Class(name) | Kind::Record(Struct { name, .. }) | Kind::Options(Struct { name, .. }) => (*name).into(),
        Kind::Union(_, members) => format!("({})", Vec::from_iter(members.iter().map(result)).join(" | ")),
    }
}

fn name(method: &Method) -> String {
    match method.name {
        "new" => "initialize".into(),
        name if method.is_static() => format!("self.{name}"),
        name => name.into(),
    }
}
