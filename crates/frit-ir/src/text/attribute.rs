//! How each type of attribute is written and read. An op whose attributes have these types needs no more.

use std::collections::BTreeMap;
use std::sync::Arc;

use frit_base::{Result, error};

use super::literal::{self, Elements};
use super::{Parser, Printer, Quoted};
use crate::custom::Setting;
use crate::{
    Attention, Attributes, Binary, Custom, DType, Dim, Function, Member, Name, Op, Reduction, StateKind, Storage,
    Tensor, Type, Unary, Weight, Window,
};

/// A value in `key=value`. `Form`, a tuple of a marker or none, tells apart the ways to write one Rust type.
pub(crate) trait Attribute<Form = ()>: Sized + PartialEq {
    /// What it is if its key is left out. That value is never written.
    const ABSENT: Option<Self> = None;

    fn write(&self, printer: &mut Printer<'_>);
    fn read(parser: &mut Parser<'_>) -> Result<Self>;
}

/// The form of a state's index: the state's name.
pub(crate) struct StateName;

/// The form of a number that is left out if it is zero.
pub(crate) struct Count;

/// Writes `key=value` for each of these references.
macro_rules! write_fields {
    ($printer:ident; $($field:ident $(as $form:ty)?),*) => {{
        $($printer.field::<($($form,)?), _>(stringify!($field), $field);)*
    }};
}

/// Reads these keys in any order up to `$close`, and builds a struct or a variant of them.
macro_rules! read_fields {
    ($parser:ident, $close:literal, $($path:ident)::+; $($field:ident $(as $form:ty)?),*) => {{
        $(let mut $field = None;)*
        while let Some(_key) = $parser.key(&[$(stringify!($field)),*], $close)? {
            $(if _key == stringify!($field) {
                $parser.field::<($($form,)?), _>(_key, &mut $field, $close)?;
            })*
        }
        let built = $($path)::+ { $($field: $parser.required::<($($form,)?), _>(stringify!($field), $field)?),* };
        $parser.close($close).map(|()| built)
    }};
}

pub(crate) use {read_fields, write_fields};

macro_rules! records {
    ($($record:ident { $($field:ident),* })*) => {$(
        impl Attribute for $record {
            fn write(&self, printer: &mut Printer<'_>) {
                let Self { $($field),* } = self;
                printer.put('{');
                write_fields!(printer; $($field),*);
                printer.put('}');
            }

            fn read(parser: &mut Parser<'_>) -> Result<Self> {
                parser.scanner.expect(b'{')?;
                read_fields!(parser, b'}', Self; $($field),*)
            }
        }
    )*};
}

records! {
    Attention { scale, causal, window }
    Member { int8, bias, activation, residual, last }
    Window { size, stride, dilation, before, after }
}

macro_rules! choices {
    ($($choice:ident $what:literal)*) => {$(
        impl Attribute for $choice {
            fn write(&self, printer: &mut Printer<'_>) {
                printer.put(self.name());
            }

            fn read(parser: &mut Parser<'_>) -> Result<Self> {
                parser.scanner.choice($what, Self::ALL, Self::name)
            }
        }
    )*};
}

choices! {
    DType "element type" Unary "function" Binary "function" Reduction "reduction"
    StateKind "kind of state" Storage "storage"
}

/// Each row is a type, what stands for it in the text, and how to read that.
macro_rules! simple {
    ($($type:ty $(= $absent:literal)?: |$value:ident| $shown:expr, |$parser:ident| $read:expr;)*) => {$(
        impl Attribute for $type {
            $(const ABSENT: Option<Self> = Some($absent);)?

            fn write(&self, printer: &mut Printer<'_>) {
                let $value = self;
                printer.put($shown);
            }

            fn read($parser: &mut Parser<'_>) -> Result<Self> {
                $read
            }
        }
    )*};
}

simple! {
    bool = false: |flag| flag, |parser| Ok(literal::element(&mut parser.scanner, DType::Bool)? != 0);
    f32: |float| Elements(&Tensor::scalar(*float)),
        |parser| Ok(Self::from_bits(literal::element(&mut parser.scanner, DType::F32)? as u32));
    u64: |bits| Elements(&Tensor::scalar(f64::from_bits(*bits))), |parser| literal::element(&mut parser.scanner, DType::F64);
    usize: |number| number, |parser| parser.scanner.number();
    Name: |name| Quoted(name), |parser| parser.scanner.name().map(Self::from);
    Dim: |dim| dim, |parser| parser.dim();
    Type: |ty| ty, |parser| parser.ty();
}

impl Attribute<(StateName,)> for usize {
    fn write(&self, printer: &mut Printer<'_>) {
        printer.state(*self);
    }

    fn read(parser: &mut Parser<'_>) -> Result<Self> {
        parser.state()
    }
}

impl Attribute<(Count,)> for usize {
    const ABSENT: Option<Self> = Some(0);

    fn write(&self, printer: &mut Printer<'_>) {
        printer.put(self);
    }

    fn read(parser: &mut Parser<'_>) -> Result<Self> {
        parser.scanner.number()
    }
}

impl Attribute for Weight {
    fn write(&self, printer: &mut Printer<'_>) {
        printer.constant(self, None);
    }

    fn read(parser: &mut Parser<'_>) -> Result<Self> {
        parser.constant()
    }
}

impl Attribute for Arc<Function> {
    fn write(&self, printer: &mut Printer<'_>) {
        printer.body(self);
    }

    fn read(parser: &mut Parser<'_>) -> Result<Self> {
        parser.body().map(Arc::new)
    }
}

impl Attribute for Box<Op> {
    fn write(&self, printer: &mut Printer<'_>) {
        printer.put(format_args!("{}(", self.name()));
        self.write_attributes(printer);
        printer.put(')');
    }

    fn read(parser: &mut Parser<'_>) -> Result<Self> {
        let name = parser.scanner.choice("composite", Op::COMPOSITES, |name| name)?;
        parser.scanner.expect(b'(')?;
        Op::read_attributes(name, parser)?.map(Self::new).ok_or_else(|| parser.scanner.expected("a composite"))
    }
}

impl Attribute for Custom {
    fn write(&self, printer: &mut Printer<'_>) {
        printer.put(Quoted(self.name()));
    }

    fn read(parser: &mut Parser<'_>) -> Result<Self> {
        let start = parser.scanner;
        Self::find(&parser.scanner.name()?).map_err(|error| start.locate(error))
    }
}

impl Attribute for Attributes {
    const ABSENT: Option<Self> = Some(Self(BTreeMap::new()));

    fn write(&self, printer: &mut Printer<'_>) {
        printer.put('{');
        for (name, setting) in &self.0 {
            printer.comma();
            printer.put(format_args!("{}=", Quoted(name)));
            match setting {
                Setting::Numbers(numbers) => numbers.write(printer),
                Setting::Text(text) => text.write(printer),
            }
        }
        printer.put('}');
    }

    fn read(parser: &mut Parser<'_>) -> Result<Self> {
        let mut all = BTreeMap::new();
        parser.scanner.expect(b'{')?;
        while parser.scanner.more(all.is_empty(), b'}')? {
            let (start, name) = (parser.scanner, Name::read(parser)?);
            parser.scanner.expect(b'=')?;
            let setting = match parser.scanner.peek() {
                Some(b'[') => Setting::Numbers(Vec::read(parser)?),
                _ => Setting::Text(Name::read(parser)?),
            };
            if all.insert(name.clone(), setting).is_some() {
                return Err(start.locate(error!(Format, "the attribute '{name}' is given twice")));
            }
        }
        Ok(Self(all))
    }
}

impl<T: Attribute> Attribute for Option<T> {
    const ABSENT: Option<Self> = Some(None);

    fn write(&self, printer: &mut Printer<'_>) {
        self.iter().for_each(|value| value.write(printer));
    }

    fn read(parser: &mut Parser<'_>) -> Result<Self> {
        T::read(parser).map(Some)
    }
}

impl<T: Attribute> Attribute for Vec<T> {
    fn write(&self, printer: &mut Printer<'_>) {
        printer.put('[');
        for item in self {
            printer.comma();
            item.write(printer);
        }
        printer.put(']');
    }

    fn read(parser: &mut Parser<'_>) -> Result<Self> {
        let mut items = Vec::new();
        parser.scanner.expect(b'[')?;
        while parser.scanner.more(items.is_empty(), b']')? {
            items.push(T::read(parser)?);
        }
        Ok(items)
    }
}
