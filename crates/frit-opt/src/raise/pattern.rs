//! Formulas, and finding them in a graph however their sums and products are ordered and bracketed.

use std::ops::{Add, Div, Index, Mul, Sub};

use frit_ir::{Binary, DType, Function, Id, Op, Reduction, Unary, Weight};

/// How far an exporter's number may be from a formula's, relatively.
const TOLERANCE: f64 = 1e-5;
/// How many levels of multiplications one product may span.
const DEPTH: usize = 3;

#[derive(Clone)]
pub(super) enum Pattern {
    /// Any value, and the same wherever it appears.
    Variable(usize),
    Number(f64),
    Unary(Unary, Box<Self>),
    Binary(Binary, Box<[Self; 2]>),
    /// Along the last axis.
    Reduce(Reduction, Box<Self>),
    Product(Product<Self>),
}

pub(super) const X: Pattern = Pattern::Variable(0);
pub(super) const EPSILON: Pattern = Pattern::Variable(1);

/// A number times some factors, each of which divides instead if its flag is set.
#[derive(Clone)]
pub(super) struct Product<T>(f64, Vec<(T, bool)>);

impl<T> Product<T> {
    fn of(factor: T) -> Self {
        Self(1.0, vec![(factor, false)])
    }

    fn times(mut self, other: Self) -> Self {
        self.1.extend(other.1);
        Self(self.0 * other.0, self.1)
    }

    fn over(self, Self(number, factors): Self) -> Self {
        self.times(Self(number.recip(), factors.into_iter().map(|(factor, divides)| (factor, !divides)).collect()))
    }
}

/// What each variable stands for.
#[derive(Clone, Copy, Default)]
pub(super) struct Match([Option<Id>; 2]);

impl Index<Pattern> for Match {
    type Output = Option<Id>;

    fn index(&self, variable: Pattern) -> &Option<Id> {
        if let Pattern::Variable(index) = variable { &self.0[index] } else { &None }
    }
}

/// The value of a constant with one `f32`.
pub(super) fn number(function: &Function, id: Id) -> Option<f64> {
    let Weight::Dense(tensor) = function.constant(id)? else { return None };
    if let Ok(&[value]) = tensor.values::<f32>() { Some(value.into()) } else { None }
}

fn is_close(found: f64, wanted: f64) -> bool {
    (found - wanted).abs() <= TOLERANCE * wanted.abs()
}

/// Every way to read a value as a product.
fn products(function: &Function, id: Id, depth: usize) -> Vec<Product<Id>> {
    if let Some(number) = number(function, id) {
        return vec![Product(number, Vec::new())];
    }
    let (node, mut ways) = (function.node(id), vec![Product::of(id)]);
    let parts = |input: usize| products(function, node.inputs[input], depth - 1);
    match node.op {
        _ if depth == 0 => {}
        Op::Unary { kind: Unary::Neg } => ways.push(Product(-1.0, vec![(node.inputs[0], false)])),
        Op::Binary { kind: Binary::Pow } => {
            if let Some(power @ (2.0 | 3.0)) = number(function, node.inputs[1]) {
                ways.push(Product(1.0, vec![(node.inputs[0], false); power as usize]));
            }
        }
        Op::Binary { kind: kind @ (Binary::Mul | Binary::Div) } => {
            let (join, right) = (if kind == Binary::Mul { Product::times } else { Product::over }, parts(1));
            parts(0).iter().for_each(|a| ways.extend(right.iter().map(|b| join(a.clone(), b.clone()))));
        }
        _ => {}
    }
    ways
}

/// Every way to pair each of the `wanted` factors with one of those `found`.
fn pairings(function: &Function, wanted: &[(Pattern, bool)], found: &[(Id, bool)], known: Match) -> Vec<Match> {
    let Some(((pattern, divides), wanted)) = wanted.split_first() else { return vec![known] };
    let with = |at: usize| {
        let (rest, firsts) = ([&found[..at], &found[at + 1..]].concat(), pattern.matches(function, found[at].0, known));
        firsts.into_iter().flat_map(move |known| pairings(function, wanted, &rest, known))
    };
    (0..found.len()).filter(|&at| found[at].1 == *divides).flat_map(with).collect()
}

impl Pattern {
    /// A way in which an `f32` value is this formula of an `X` of its own type.
    pub fn find(&self, function: &Function, id: Id) -> Option<Match> {
        let fits = |x: Id| function.ty(x) == function.ty(id) && function.ty(x).dtype == DType::F32;
        self.matches(function, id, Match::default()).into_iter().find(|found| found[X].is_some_and(fits))
    }

    fn matches(&self, function: &Function, id: Id, mut known: Match) -> Vec<Match> {
        let inputs = &function.node(id).inputs;
        match (self, &function.node(id).op) {
            (&Self::Variable(index), _) if *known.0[index].get_or_insert(id) == id => vec![known],
            (&Self::Number(wanted), _) if number(function, id).is_some_and(|it| is_close(it, wanted)) => vec![known],
            (Self::Unary(wanted, x), Op::Unary { kind }) if kind == wanted => x.matches(function, inputs[0], known),
            (Self::Reduce(wanted, x), Op::Reduce { kind, axis })
                if kind == wanted && axis + 1 == function.ty(id).rank() =>
            {
                x.matches(function, inputs[0], known)
            }
            (Self::Binary(wanted, operands), Op::Binary { kind }) if kind == wanted => {
                let starting_at = |first: usize| {
                    let firsts = operands[0].matches(function, inputs[first], known).into_iter();
                    firsts.flat_map(move |known| operands[1].matches(function, inputs[1 - first], known))
                };
                (0..=usize::from(*kind == Binary::Add)).flat_map(starting_at).collect()
            }
            (Self::Product(wanted), _) => products(function, id, DEPTH)
                .iter()
                .filter(|found| found.1.len() == wanted.1.len() && is_close(found.0, wanted.0))
                .flat_map(|found| pairings(function, &wanted.1, &found.1, known))
                .collect(),
            _ => Vec::new(),
        }
    }

    pub fn apply(self, kind: Unary) -> Self {
        Self::Unary(kind, Box::new(self))
    }

    pub fn reduce(self, kind: Reduction) -> Self {
        Self::Reduce(kind, Box::new(self))
    }

    pub fn pow(self, power: f64) -> Self {
        self.binary(Binary::Pow, power.into())
    }

    fn binary(self, kind: Binary, other: Self) -> Self {
        Self::Binary(kind, Box::new([self, other]))
    }

    fn factors(self) -> Product<Self> {
        match self {
            Self::Product(product) => product,
            Self::Number(number) => Product(number, Vec::new()),
            other => Product::of(other),
        }
    }
}

impl From<f64> for Pattern {
    fn from(number: f64) -> Self {
        Self::Number(number)
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident |$a:ident, $b:ident| $result:expr;)*) => {$(
        impl<T: Into<Self>> $trait<T> for Pattern {
            type Output = Self;
            fn $method(self, other: T) -> Self {
                let ($a, $b): (Self, Self) = (self, other.into());
                $result
            }
        }
    )*};
}

operators! {
    Add add |a, b| a.binary(Binary::Add, b);
    Sub sub |a, b| a.binary(Binary::Sub, b);
    Mul mul |a, b| Self::Product(a.factors().times(b.factors()));
    Div div |a, b| Self::Product(a.factors().over(b.factors()));
}
