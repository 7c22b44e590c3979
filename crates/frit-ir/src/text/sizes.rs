//! Reading types, and the arithmetic in their sizes.

use frit_base::{Result, error, unknown};

use super::parse::short;
use super::{Attribute, Parser};
use crate::{DType, Dim, Type};

/// How deep the brackets in a dim may nest, which is as deep as any valid dim does.
const MAX_DIM_DEPTH: usize = 256;

impl Parser<'_> {
    pub(super) fn ty(&mut self) -> Result<Type> {
        let (start, spelling) = (self.scanner, self.scanner.plain_through(b']'));
        if let Some((spelling, ty)) = spelling.and_then(|spelling| self.types.get_key_value(spelling)) {
            self.scanner.advance(spelling.len());
            return Ok(ty.clone());
        }
        let ty = Type { dtype: DType::read(self)?, shape: Vec::read(self)? };
        ty.check().map_err(|error| start.locate(error))?;
        self.types.extend(spelling.map(|spelling| (spelling, ty.clone())));
        Ok(ty)
    }

    pub(super) fn dim(&mut self) -> Result<Dim> {
        self.sum(0)
    }

    fn sum(&mut self, depth: usize) -> Result<Dim> {
        if depth > MAX_DIM_DEPTH {
            return Err(self.scanner.locate(error!(Limit, "a size nests more than {MAX_DIM_DEPTH} deep")));
        }
        let mut sum = self.product(depth)?;
        // A minus belongs to its term, so that the least `i64` can be written.
        while self.scanner.eat(b'+') || self.scanner.peek() == Some(b'-') {
            sum = sum + self.product(depth)?;
        }
        Ok(sum)
    }

    fn product(&mut self, depth: usize) -> Result<Dim> {
        let negative = self.scanner.eat(b'-');
        let mut product = self.factor(negative, depth)?;
        while self.scanner.eat(b'*') {
            product = product * self.factor(false, depth)?;
        }
        Ok(product)
    }

    fn factor(&mut self, negative: bool, depth: usize) -> Result<Dim> {
        let start = self.scanner;
        let factor = if self.scanner.eat(b'(') {
            self.sum(depth + 1).and_then(|inner| self.close(b')').map(|()| inner))?
        } else if self.scanner.at_name() {
            self.symbol_or_function(depth)?
        } else if self.scanner.peek().is_some_and(|byte| byte.is_ascii_digit()) {
            let number = i128::from(self.scanner.number::<u64>()?) * if negative { -1 } else { 1 };
            return i64::try_from(number).map(Dim::from).map_err(|_| start.locate(error!(Limit, "the size overflows")));
        } else {
            return Err(start.expected("a size"));
        };
        Ok(if negative { factor * -1 } else { factor })
    }

    fn symbol_or_function(&mut self, depth: usize) -> Result<Dim> {
        let (start, name) = (self.scanner, self.scanner.name()?);
        if !self.scanner.eat(b'(') {
            short("a symbol", &name).map_err(|error| start.locate(error))?;
            let (dim, _) = self.symbols.entry(name).or_insert_with_key(|name| (Dim::from(&**name), start));
            return Ok(dim.clone());
        }
        let apply: fn(&Dim, Dim) -> Dim = match &*name {
            "div" => |a, b| a / b,
            "mod" => |a, b| a % b,
            "min" => |a, b| a.at_most(b),
            "max" => |a, b| a.at_least(b),
            _ => {
                return Err(start.locate(error!(
                    Format,
                    "{}",
                    unknown("function", &name, ["div", "mod", "min", "max"])
                )));
            }
        };
        let a = self.sum(depth + 1)?;
        self.scanner.expect(b',')?;
        let b = self.sum(depth + 1)?;
        self.close(b')').map(|()| apply(&a, b))
    }
}
