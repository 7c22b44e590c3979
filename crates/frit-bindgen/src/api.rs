//! The table, in the order in which a printer needs it.

use frit_api::{CLASSES, Field, Kind, Method, Struct, methods};

pub struct Api {
    /// The methods of no class.
    pub functions: Vec<&'static Method>,
    pub classes: Vec<Class>,
    /// Each comes after those that it holds.
    pub records: Vec<Struct>,
    pub options: Vec<Struct>,
}

pub struct Class {
    pub name: &'static str,
    pub doc: &'static str,
    pub methods: Vec<&'static Method>,
}

impl Api {
    pub fn new() -> Self {
        let of = |owner: &str| methods().iter().filter(|method| method.owner == owner).collect();
        let classes = CLASSES.iter().map(|&(name, doc)| Class { name, doc, methods: of(name) }).collect();
        let mut api = Self { functions: of("frit"), classes, records: Vec::new(), options: Vec::new() };
        for method in methods() {
            method.params.iter().map(|param| &param.kind).chain([&method.result]).for_each(|kind| api.collect(kind));
        }
        api
    }

    fn collect(&mut self, kind: &Kind) {
        match kind {
            Kind::List(inner) | Kind::Map(inner) | Kind::Optional(inner) => self.collect(inner),
            Kind::Union(_, members) => members.iter().for_each(|member| self.collect(member)),
            Kind::Record(found) | Kind::Options(found) => {
                found.fields.iter().for_each(|field| self.collect(&field.kind));
                let known = if let Kind::Record(_) = kind { &mut self.records } else { &mut self.options };
                if !known.contains(found) {
                    known.push(found.clone());
                }
            }
            _ => {}
        }
    }
}

impl Class {
    /// What it yields, if it is a stream.
    pub fn element(&self) -> Option<Kind> {
        self.methods.iter().find(|method| method.name == "next").map(|next| next.result.clone().required())
    }
}

/// The parameters of a method without its object: those that must be given, and the last ones, which need not.
pub fn params(method: &Method) -> (&[Field], &[Field]) {
    let own = &method.params[usize::from(!method.is_static())..];
    own.split_at(own.iter().rposition(|param| !param.kind.is_optional()).map_or(0, |last| last + 1))
}
