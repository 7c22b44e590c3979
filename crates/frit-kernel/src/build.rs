//! Recording a kernel.

use std::cell::RefCell;

use crate::syntax::{Expression, Id, Statement, Type};
use crate::{Scalar, Stored, Val, print};

/// A launch's words start with so many: its number of blocks, and a tag for its [failures](fail), which is not zero.
/// Then comes, for each buffer, the word at which it starts within its binding, and then the [params](param).
///
/// CUDA is given pointers to the buffers themselves, and ignores their starts.
pub const HEADER: usize = 2;
/// The words of the status: the tag of the first launch that [failed](fail), its reason and its value.
pub const STATUS: usize = 3;

/// A finished kernel. Equal ones print alike.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Kernel {
    /// What it is called in profiles and in its source: letters, digits and underscores.
    pub name: String,
    /// The threads in a block.
    pub threads: u32,
    /// Whether each of its buffers is written.
    pub buffers: Vec<bool>,
    /// How many params it takes.
    pub params: usize,
    /// Each shared array, and its words.
    pub(crate) shared: Vec<(Id, u32)>,
    pub(crate) body: Vec<Statement>,
    ids: Id,
    types: u8,
}

thread_local! {
    /// The kernel that is being built, with its innermost open block for a body.
    static OPEN: RefCell<Kernel> = RefCell::default();
}

impl Kernel {
    /// Records what `body` does. Its values mean nothing outside the block of code in which they were made.
    pub fn build(name: impl Into<String>, threads: u32, body: impl FnOnce()) -> Self {
        let outer = OPEN.replace(Self { name: name.into(), threads, ..Self::default() });
        body();
        OPEN.replace(outer)
    }

    /// The words of shared memory in a block.
    pub fn shared_words(&self) -> u32 {
        self.shared.iter().map(|&(_, words)| words).sum()
    }

    /// Whether it needs [64-bit integers](crate::Target::has_int64).
    pub fn uses_int64(&self) -> bool {
        self.types & (1 << Type::I64 as u8 | 1 << Type::U64 as u8) != 0
    }

    /// Whether it needs [`f64`](crate::Target::has_float64).
    pub fn uses_float64(&self) -> bool {
        self.types & 1 << Type::F64 as u8 != 0
    }

    /// The source of an entry point `main`. Group 0 binds the words, the status and then the buffers. The blocks may be
    /// folded into rows of a grid that has too many.
    pub fn wgsl(&self) -> String {
        print::source(self, &print::Wgsl)
    }

    /// The source of a function `frit_NAME`, which takes pointers to the words, the status and the buffers.
    pub fn cuda(&self) -> String {
        print::source(self, &print::Cuda)
    }
}

pub(crate) fn edit<T>(change: impl FnOnce(&mut Kernel) -> T) -> T {
    OPEN.with_borrow_mut(change)
}

pub(crate) fn emit(statement: Statement) {
    edit(|kernel| kernel.body.push(statement));
}

/// The first of `count` new ids.
pub(crate) fn fresh(count: u32) -> Id {
    edit(|kernel| {
        kernel.ids += count;
        kernel.ids - count
    })
}

pub(crate) fn define<T: Scalar>(expression: Expression) -> Val<T> {
    let id = fresh(1);
    edit(|kernel| kernel.types |= 1 << T::TYPE as u8);
    emit(Statement::Let(id, T::TYPE, expression));
    Val::named(id)
}

/// The statements that `body` makes, as a block of code of their own.
pub(crate) fn nested(body: impl FnOnce()) -> Vec<Statement> {
    let outer = edit(|kernel| std::mem::take(&mut kernel.body));
    body();
    edit(|kernel| std::mem::replace(&mut kernel.body, outer))
}

/// Declares the next number that each launch gives. It takes one word, or two if it has 64 bits.
pub fn param<T: Stored>() -> Val<T> {
    let first = edit(|kernel| {
        kernel.params += T::WORDS as usize;
        kernel.params - T::WORDS as usize
    });
    T::from_words(|word| define(Expression::Param(first + word as usize)))
}

/// This thread's place in its block.
pub fn thread() -> Val<u32> {
    define(Expression::Thread)
}

/// This block's place in the launch.
pub fn block() -> Val<u32> {
    define(Expression::Block)
}

/// This thread's place in the launch.
pub fn global_id() -> Val<u32> {
    block() * edit(|kernel| kernel.threads) + thread()
}

/// Makes the run an error, unless an earlier launch has. The thread goes on, and must keep within its buffers.
pub fn fail(reason: u32, value: impl Into<Val<u32>>) {
    emit(Statement::Fail(reason, value.into().id));
}
