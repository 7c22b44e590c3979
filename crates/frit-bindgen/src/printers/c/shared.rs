//! What the printers of C, C++ and Go share.

use frit_api::{Field, Kind, methods};
use heck::ToShoutySnakeCase;

use crate::code::{Code, commas, unreserved};

/// Those of C and of C++, since either may read the header.
const KEYWORDS: &str = "alignas alignof and and_eq asm auto bitand bitor bool break case catch char class compl concept \
    const consteval constexpr constinit continue decltype default delete do double else enum explicit export extern \
    false float for friend goto if inline int long mutable namespace new noexcept not not_eq nullptr operator or or_eq \
    private protected public register requires restrict return short signed sizeof static struct switch template this \
    throw true try typedef typeid typename typeof union unsigned using virtual void volatile while xor xor_eq";

pub fn taken() -> impl Iterator<Item = &'static Kind> {
    methods().iter().flat_map(|method| &method.params).map(|param| &param.kind)
}

pub fn given() -> impl Iterator<Item = &'static Kind> {
    methods().iter().map(|method| &method.result)
}

/// These kinds and all within them, each after those that it holds. It looks into so many `members` of a union.
pub fn within<'a>(kinds: impl Iterator<Item = &'a Kind>, members: usize) -> Vec<Kind> {
    fn visit(kind: &Kind, members: usize, all: &mut Vec<Kind>) {
        match kind {
            Kind::List(inner) | Kind::Map(inner) | Kind::Optional(inner) => visit(inner, members, all),
            Kind::Union(_, inner) => inner.iter().take(members).for_each(|it| visit(it, members, all)),
            _ => fields(kind).iter().for_each(|field| visit(&field.kind, members, all)),
        }
        all.extend((!all.contains(kind)).then(|| kind.clone()));
    }
    let mut all = Vec::new();
    kinds.for_each(|kind| visit(kind, members, &mut all));
    all
}

/// The fields of a record, or those of options, with kinds that say that they are optional.
pub fn fields(kind: &Kind) -> Vec<Field> {
    let optional = |field: &Field| Field { kind: Kind::Optional(field.kind.clone().into()), ..field.clone() };
    match kind {
        Kind::Record(about) => about.fields.clone(),
        Kind::Options(about) => about.fields.iter().map(optional).collect(),
        _ => Vec::new(),
    }
}

pub fn header(path: &str, fill: impl FnOnce(&mut Code)) -> Code {
    let guard = path.split_once("include/").map_or(path, |(_, name)| name).to_shouty_snake_case();
    let mut code = Code::new(path, "//", "    ");
    code.line(format!("#ifndef {guard}\n#define {guard}\n"));
    fill(&mut code);
    code.line("\n#endif");
    code
}

pub fn document(code: &mut Code, doc: &str) {
    code.line("");
    code.comment("/// ", doc);
}

/// The items with commas between them: on one line if they fit, and otherwise on one each.
pub fn wrapped(open: &str, items: impl Iterator<Item = String>, close: &str) -> String {
    let items = Vec::from_iter(items);
    let line = format!("{open}{}{close}", commas(&items));
    if line.len() <= 116 { line } else { format!("{open}\n    {}\n{close}", items.join(",\n    ")) }
}

pub fn escape(name: &str) -> String {
    unreserved(name, KEYWORDS)
}
