/// The type of a parameter, a field or a result, which says what [`Item`](crate::Item) it travels as.
#[derive(Clone, Debug, PartialEq)]
pub enum Kind {
    /// The result of a method that has none.
    None,
    /// True or false.
    Bool,
    /// A whole number of 64 bits.
    Int,
    /// A float of 64 bits. A whole number will do.
    Float,
    /// Text.
    Text,
    /// Text that names a file or a model.
    Path,
    /// Bytes.
    Bytes,
    /// What JSON can hold. Only a union has this, as its last member.
    Any,
    /// A list.
    List(Box<Kind>),
    /// A map from text.
    Map(Box<Kind>),
    /// That or nothing. The last arguments of a call may be left out if they are optional.
    Optional(Box<Kind>),
    /// An object of the class with this name.
    Class(&'static str),
    /// A result with fields, as a map that has them all, in order.
    Record(Struct),
    /// An argument with fields, as a map of those that are set. It may be left out as an optional one may.
    Options(Struct),
    /// Any of these, under a name. The first can say all that the others can, so a language may offer it alone.
    Union(&'static str, Vec<Kind>),
}

/// A record, or some options.
#[derive(Clone, Debug, PartialEq)]
pub struct Struct {
    /// Its name, in `CamelCase`.
    pub name: &'static str,
    /// What it is.
    pub doc: String,
    /// Its fields. Those of options are all optional, and their kinds do not say so again.
    pub fields: Vec<Field>,
}

/// A field, or a parameter.
#[derive(Clone, Debug, PartialEq)]
pub struct Field {
    /// Its name, in `snake_case`.
    pub name: &'static str,
    /// What a field means. A parameter is described by its method.
    pub doc: String,
    /// Its type.
    pub kind: Kind,
}

impl Kind {
    /// Whether an argument of this kind may be left out.
    pub fn is_optional(&self) -> bool {
        matches!(self, Self::Optional(_) | Self::Options(_))
    }

    /// The kind without its being optional.
    pub fn required(self) -> Self {
        if let Self::Optional(inner) = self { *inner } else { self }
    }
}

/// The lines of a Rust doc comment as plain sentences, with each link replaced by its text.
pub(crate) fn prose(doc: &str) -> String {
    let (mut text, mut rest) = (String::new(), doc.trim());
    while let Some((before, after)) = rest.split_once("](") {
        let (lead, label) = before.rsplit_once('[').unwrap_or((before, ""));
        text.extend([lead, label]);
        rest = after.split_once(')').map_or("", |(_, rest)| rest);
    }
    text + rest
}
