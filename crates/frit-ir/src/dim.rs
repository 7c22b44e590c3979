use std::collections::BTreeMap;
use std::fmt;
use std::ops::{Add, Div, Mul, Rem, Sub};
use std::sync::Arc;

use crate::text::Quoted;

/// The name of a symbol, an input or a node.
pub type Name = Arc<str>;

/// The most symbols and operations in one dim.
const MAX_COMPLEXITY: usize = 256;

/// The size of an axis: a polynomial over named symbols, such as `2*tokens + 1`.
///
/// Dims are kept in one canonical form, so equal sizes compare equal. `/` rounds down. Arithmetic
/// that overflows gives an invalid dim, which the graph that meets it reports.
///
/// `<` is an arbitrary order for sorting, and does not say which size is smaller.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Dim {
    /// Sorted, with no zero coefficient. `None` rather than empty, so that numbers allocate nothing.
    terms: Option<Arc<[Term]>>,
    constant: i64,
}

/// A sorted product, and its coefficient.
type Term = (Vec<Factor>, i64);

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Factor {
    Symbol(Name),
    Opaque(Opaque, Dim, Dim),
    Invalid,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Opaque {
    Div,
    Mod,
    Min,
    Max,
}

impl Opaque {
    fn apply(self, a: i64, b: i64) -> Option<i64> {
        match self {
            Self::Div => (b > 0).then(|| a.div_euclid(b)),
            Self::Mod => (b > 0).then(|| a.rem_euclid(b)),
            Self::Min => Some(a.min(b)),
            Self::Max => Some(a.max(b)),
        }
    }
}

/// A shape from numbers, symbol names and [`Dim`]s: `dims!["tokens", heads, 64]`.
#[macro_export]
macro_rules! dims {
    ($($dim:expr),* $(,)?) => {
        ::std::vec::Vec::<$crate::Dim>::from([$($crate::Dim::from($dim)),*])
    };
}

impl Dim {
    /// The number, if there is no symbol in this dim.
    pub fn as_number(&self) -> Option<i64> {
        self.terms.is_none().then_some(self.constant)
    }

    /// The size, if it is a number and not negative.
    pub fn as_size(&self) -> Option<usize> {
        usize::try_from(self.as_number()?).ok()
    }

    /// The name, if this dim is one symbol.
    #[doc(hidden)]
    pub fn as_symbol(&self) -> Option<&Name> {
        let ([(factors, 1)], 0) = (self.terms(), self.constant) else { return None };
        if let [Factor::Symbol(name)] = factors.as_slice() { Some(name) } else { None }
    }

    /// The smaller of two dims.
    pub fn at_most(&self, other: impl Into<Self>) -> Self {
        self.extreme(Opaque::Min, other.into())
    }

    /// The larger of two dims.
    pub fn at_least(&self, other: impl Into<Self>) -> Self {
        self.extreme(Opaque::Max, other.into())
    }

    /// [`at_most`](Self::at_most), in place of `Ord`'s method, which would pick one of the two whatever the symbols are.
    pub fn min(self, other: impl Into<Self>) -> Self {
        self.at_most(other)
    }

    /// [`at_least`](Self::at_least), likewise.
    pub fn max(self, other: impl Into<Self>) -> Self {
        self.at_least(other)
    }

    /// The product of `dims`.
    pub fn product<'a>(dims: impl IntoIterator<Item = &'a Self>) -> Self {
        dims.into_iter().cloned().reduce(|product, dim| product * dim).unwrap_or(1.into())
    }

    /// Whether no arithmetic has failed on the way to this dim.
    #[doc(hidden)]
    pub fn is_valid(&self) -> bool {
        !self.factors().any(|factor| *factor == Factor::Invalid)
    }

    /// The value, given that of each symbol; `None` if one is unknown or the arithmetic fails.
    #[doc(hidden)]
    pub fn evaluate(&self, symbol: &dyn Fn(&Name) -> Option<i64>) -> Option<i64> {
        self.terms().iter().try_fold(self.constant, |sum, (factors, coefficient)| {
            let product = factors.iter().try_fold(*coefficient, |product, factor| {
                product.checked_mul(match factor {
                    Factor::Symbol(name) => symbol(name)?,
                    Factor::Opaque(op, a, b) => op.apply(a.evaluate(symbol)?, b.evaluate(symbol)?)?,
                    Factor::Invalid => return None,
                })
            });
            sum.checked_add(product?)
        })
    }

    /// Calls `visit` with each symbol.
    #[doc(hidden)]
    pub fn for_each_symbol(&self, visit: &mut dyn FnMut(&Name)) {
        for factor in self.factors() {
            match factor {
                Factor::Symbol(name) => visit(name),
                Factor::Opaque(_, a, b) => [a, b].into_iter().for_each(|dim| dim.for_each_symbol(visit)),
                Factor::Invalid => {}
            }
        }
    }

    /// This dim with the symbols that `symbol` knows replaced.
    #[doc(hidden)]
    pub fn substitute(&self, symbol: &dyn Fn(&Name) -> Option<Self>) -> Self {
        let factor = |factor: &Factor| match factor {
            Factor::Symbol(name) => symbol(name).unwrap_or_else(|| name.clone().into()),
            Factor::Opaque(op, a, b) => match (a.substitute(symbol), b.substitute(symbol)) {
                (a, b) if *op == Opaque::Div => a / b,
                (a, b) if *op == Opaque::Mod => a % b,
                (a, b) => a.extreme(*op, b),
            },
            Factor::Invalid => Self::of(Factor::Invalid),
        };
        self.terms().iter().fold(Self::from(self.constant), |sum, (factors, coefficient)| {
            sum + factors.iter().fold(Self::from(*coefficient), |product, next| product * factor(next))
        })
    }

    fn terms(&self) -> &[Term] {
        self.terms.as_deref().unwrap_or_default()
    }

    fn factors(&self) -> impl Iterator<Item = &Factor> {
        self.terms().iter().flat_map(|(factors, _)| factors)
    }

    /// All terms, the constant among them.
    fn monomials(&self) -> impl Iterator<Item = (&[Factor], i64)> {
        let terms = self.terms().iter().map(|(factors, coefficient)| (factors.as_slice(), *coefficient));
        terms.chain((self.constant != 0).then_some((&[][..], self.constant)))
    }

    fn complexity(&self) -> usize {
        let inner =
            |factor: &Factor| if let Factor::Opaque(_, a, b) = factor { a.complexity() + b.complexity() } else { 0 };
        self.factors().map(|factor| 1 + inner(factor)).sum()
    }

    fn of(factor: Factor) -> Self {
        Self { terms: Some(Arc::new([(vec![factor], 1)])), constant: 0 }
    }

    /// The canonical sum of `terms`, in which `None` marks an overflow.
    fn sum(terms: impl Iterator<Item = Option<Term>>) -> Option<Self> {
        let mut sums = BTreeMap::<Vec<Factor>, i64>::new();
        for term in terms {
            let (mut factors, coefficient) = term?;
            factors.sort();
            let sum = sums.entry(factors).or_default();
            *sum = sum.checked_add(coefficient)?;
        }
        let constant = sums.remove(&Vec::new()).unwrap_or(0);
        sums.retain(|_, coefficient| *coefficient != 0);
        Some(Self { terms: (!sums.is_empty()).then(|| sums.into_iter().collect()), constant })
    }

    /// Applies `numbers` to two numbers and `general` to anything else that is valid.
    fn combine(
        &self,
        other: &Self,
        numbers: impl Fn(i64, i64) -> Option<i64>,
        general: impl Fn() -> Option<Self>,
    ) -> Self {
        let result = match (self.as_number(), other.as_number()) {
            (Some(a), Some(b)) => numbers(a, b).map(Self::from),
            _ if self.is_valid() && other.is_valid() => general().filter(|dim| dim.complexity() <= MAX_COMPLEXITY),
            _ => None,
        };
        result.unwrap_or_else(|| Self::of(Factor::Invalid))
    }

    fn plus(&self, other: &Self) -> Self {
        let terms = || self.monomials().chain(other.monomials()).map(|(factors, by)| Some((factors.to_vec(), by)));
        self.combine(other, i64::checked_add, || Self::sum(terms()))
    }

    fn minus(&self, other: &Self) -> Self {
        self + other * -1
    }

    fn times(&self, other: &Self) -> Self {
        let pairs = || self.monomials().flat_map(|a| other.monomials().map(move |b| (a, b)));
        let product = || Self::sum(pairs().map(|(a, b)| Some(([a.0, b.0].concat(), a.1.checked_mul(b.1)?))));
        self.combine(other, i64::checked_mul, product)
    }

    /// `(quotient, rest)` with `self == quotient * divisor + rest`, taking out the terms that divide exactly.
    fn split(&self, divisor: &Self) -> Option<(Self, Self)> {
        if self == divisor {
            return Some((1.into(), 0.into()));
        }
        let mut terms = divisor.monomials();
        let (divisors, by) = terms.next()?;
        if by < 0 || terms.next().is_some() {
            return divisor.terms.is_some().then(|| (0.into(), self.clone()));
        }
        let exact =
            self.monomials().filter(|(_, coefficient)| coefficient % by == 0).filter_map(|(factors, coefficient)| {
                let mut left = factors.to_vec();
                for factor in divisors {
                    left.remove(left.iter().position(|other| other == factor)?);
                }
                Some((left, coefficient / by))
            });
        let quotient = Self::sum(exact.map(Some))?;
        let rest = self - &quotient * divisor;
        rest.is_valid().then_some((quotient, rest))
    }

    fn divided(&self, op: Opaque, divisor: &Self) -> Self {
        self.combine(
            divisor,
            |a, b| op.apply(a, b),
            || {
                let (quotient, rest) = self.split(divisor)?;
                let rest = match (rest.as_number(), divisor.as_number()) {
                    (Some(0), _) => rest,
                    (Some(a), Some(b)) => op.apply(a, b)?.into(),
                    _ => Self::of(Factor::Opaque(op, rest, divisor.clone())),
                };
                Some(if op == Opaque::Div { quotient + rest } else { rest })
            },
        )
    }

    fn quotient(&self, divisor: &Self) -> Self {
        self.divided(Opaque::Div, divisor)
    }

    fn remainder(&self, divisor: &Self) -> Self {
        self.divided(Opaque::Mod, divisor)
    }

    /// Symbols are sizes, so a sum of products of them cannot be negative.
    fn is_never_negative(&self) -> bool {
        self.monomials().all(|(_, coefficient)| coefficient > 0)
            && self.factors().all(|factor| matches!(factor, Factor::Symbol(_)))
    }

    fn extreme(&self, op: Opaque, other: Self) -> Self {
        self.combine(
            &other,
            |a, b| op.apply(a, b),
            || {
                for (low, high) in [(self, &other), (&other, self)] {
                    if (high - low).is_never_negative() {
                        return Some(if op == Opaque::Min { low } else { high }.clone());
                    }
                }
                let (a, b) = if *self < other { (self, &other) } else { (&other, self) };
                Some(Self::of(Factor::Opaque(op, a.clone(), b.clone())))
            },
        )
    }
}

macro_rules! operators {
    ($($trait:ident $name:ident $method:ident;)*) => {$(
        impl<T: Into<Dim>> $trait<T> for &Dim {
            type Output = Dim;
            fn $name(self, other: T) -> Dim { self.$method(&other.into()) }
        }
        impl<T: Into<Dim>> $trait<T> for Dim {
            type Output = Dim;
            fn $name(self, other: T) -> Dim { self.$method(&other.into()) }
        }
    )*};
}

operators! { Add add plus; Sub sub minus; Mul mul times; Div div quotient; Rem rem remainder; }

impl From<i64> for Dim {
    fn from(constant: i64) -> Self {
        Self { terms: None, constant }
    }
}

impl From<i32> for Dim {
    fn from(number: i32) -> Self {
        i64::from(number).into()
    }
}

impl From<usize> for Dim {
    fn from(size: usize) -> Self {
        i64::try_from(size).map_or_else(|_| Self::of(Factor::Invalid), Self::from)
    }
}

impl From<Name> for Dim {
    fn from(symbol: Name) -> Self {
        Self::of(Factor::Symbol(symbol))
    }
}

impl From<&str> for Dim {
    fn from(symbol: &str) -> Self {
        Name::from(symbol).into()
    }
}

impl From<&Dim> for Dim {
    fn from(dim: &Dim) -> Self {
        dim.clone()
    }
}

impl fmt::Display for Dim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(number) = self.as_number() {
            return write!(f, "{number}");
        }
        for (index, (factors, coefficient)) in self.monomials().enumerate() {
            f.write_str([["", "-"], [" + ", " - "]][usize::from(index > 0)][usize::from(coefficient < 0)])?;
            let mut separator = "";
            if coefficient.unsigned_abs() != 1 || factors.is_empty() {
                write!(f, "{}", coefficient.unsigned_abs())?;
                separator = "*";
            }
            for factor in factors {
                f.write_str(std::mem::replace(&mut separator, "*"))?;
                match factor {
                    Factor::Symbol(name) => Quoted(name).fmt(f)?,
                    Factor::Opaque(op, a, b) => write!(f, "{}({a}, {b})", ["div", "mod", "min", "max"][*op as usize])?,
                    Factor::Invalid => f.write_str("<overflow>")?,
                }
            }
        }
        Ok(())
    }
}

impl fmt::Debug for Dim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
