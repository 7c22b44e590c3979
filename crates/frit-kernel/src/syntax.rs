//! A kernel as data: what the builder makes and the printers read.

/// The type of a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Type {
    Bool,
    I32,
    U32,
    F32,
    I64,
    U64,
    F64,
}

impl Type {
    pub fn is_wide(self) -> bool {
        matches!(self, Self::I64 | Self::U64 | Self::F64)
    }
}

/// The number of a value, a variable or an array within its kernel.
pub type Id = u32;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Place {
    Variable(Id),
    /// An entry of a local or shared array.
    Entry(Id, Id),
    /// A word of a buffer.
    Word(usize, Id),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Expression {
    /// The bits of a constant.
    Literal(u64),
    Thread,
    Block,
    Param(usize),
    Load(Place),
    /// An operator, which both dialects spell alike.
    Prefix(&'static str, Id),
    Infix(&'static str, Id, Id),
    Select(Id, Id, Id),
    Convert(Id),
    /// The same bits, of a value of this type.
    Reinterpret(Type, Id),
    Call(Function, Vec<Id>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Function {
    /// One that both dialects have under this name.
    Common(&'static str),
    Min,
    Max,
    Round,
    Dot4,
    LowHalf,
    PackHalves,
    ShuffleXor,
}

/// The shape and types of an `mma.sync`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Mma {
    Int8By32,
    Int8By16,
    HalfBy16,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Statement {
    Let(Id, Type, Expression),
    /// A variable, and its first value.
    Variable(Id, Type, Id),
    /// A local array, and its length.
    Array(Id, Type, u32),
    Store(Place, Id),
    /// Defines four values in a row, from four aligned words of a buffer.
    LoadFour(Id, usize, Id),
    If(Id, Vec<Statement>, Vec<Statement>),
    Loop(Vec<Statement>),
    Break,
    Return,
    Barrier,
    Fail(u32, Id),
    /// Four variables to add to, and then the words of the two fragments.
    Mma(Mma, Vec<Id>),
}
