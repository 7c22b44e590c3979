//! Where values are kept: buffers, shared memory and a thread's own variables.
//!
//! No index is checked, so each must be within its array.

use std::marker::PhantomData;

use crate::build::{define, edit, emit, fresh};
use crate::syntax::{Expression, Id, Place, Statement};
use crate::{Number, Scalar, Stored, Val};

macro_rules! arrays {
    ($($(#[$doc:meta])* $name:ident($key:ty, $place:ident) $($writes:ident)?;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy)]
        pub struct $name<T>($key, PhantomData<T>);

        impl<T: Stored> $name<T> {
            /// An entry.
            pub fn get(self, index: impl Into<Val<u32>>) -> Val<T> {
                let index = index.into();
                T::from_words(|word| define(Expression::Load(Place::$place(self.0, word_of::<T>(index, word)))))
            }

            $(
                /// Replaces an entry.
                pub fn $writes(self, index: impl Into<Val<u32>>, value: impl Into<Val<T>>) {
                    let (index, value) = (index.into(), value.into());
                    for word in 0..T::WORDS {
                        emit(Statement::Store(Place::$place(self.0, word_of::<T>(index, word)), T::word(value, word).id));
                    }
                }
            )?

            /// The same memory, as entries of another type.
            pub fn cast<U: Stored>(self) -> $name<U> {
                $name(self.0, PhantomData)
            }
        }
    )*};
}

arrays! {
    /// A buffer that the kernel only reads.
    Input(usize, Word);
    /// A buffer that it writes, and may read. No other buffer of a launch may lie in the same allocation.
    Output(usize, Word) set;
    /// An array that the threads of a block share, with [barriers](crate::barrier) between writes and reads.
    Shared(Id, Entry) set;
    /// A thread's own array. Only one with constant indices stays in registers, and for that Rust's arrays of [`Var`] do.
    Local(Id, Entry) set;
}

fn word_of<T: Stored>(index: Val<u32>, word: u32) -> Id {
    if T::WORDS == 1 { index.id } else { (index * T::WORDS + word).id }
}

fn declare(is_written: bool) -> usize {
    edit(|kernel| {
        kernel.buffers.push(is_written);
        kernel.buffers.len() - 1
    })
}

/// Declares the next buffer.
pub fn input<T: Stored>() -> Input<T> {
    Input(declare(false), PhantomData)
}

/// Declares the next buffer, which is written.
pub fn output<T: Stored>() -> Output<T> {
    Output(declare(true), PhantomData)
}

/// Declares `len` entries of shared memory, which hold anything at first.
pub fn shared<T: Stored>(len: u32) -> Shared<T> {
    let id = fresh(1);
    edit(|kernel| kernel.shared.push((id, len * T::WORDS)));
    Shared(id, PhantomData)
}

/// Declares `len` entries of a thread's own, which hold anything at first.
pub fn local<T: Stored>(len: u32) -> Local<T> {
    let id = fresh(1);
    emit(Statement::Array(id, u32::TYPE, len * T::WORDS));
    Local(id, PhantomData)
}

impl<T: Stored> Input<T> {
    /// Four entries of one word each in a single read. The first must lie on a multiple of 16 bytes in its allocation.
    pub fn get_four(self, index: impl Into<Val<u32>>) -> [Val<T>; 4] {
        assert_eq!(T::WORDS, 1, "the entries are wider than a word");
        let (index, first) = (index.into(), fresh(4));
        emit(Statement::LoadFour(first, self.0, index.id));
        [0, 1, 2, 3].map(|at| T::from_words(|_| Val::named(first + at)))
    }
}

/// A thread's own variable.
#[derive(Clone, Copy)]
pub struct Var<T>(pub(crate) Id, PhantomData<T>);

/// Declares a variable.
pub fn var<T: Scalar>(first: impl Into<Val<T>>) -> Var<T> {
    let (first, id) = (first.into(), fresh(1));
    emit(Statement::Variable(id, T::TYPE, first.id));
    Var(id, PhantomData)
}

impl<T: Scalar> Var<T> {
    /// Its value here.
    pub fn get(self) -> Val<T> {
        define(Expression::Load(Place::Variable(self.0)))
    }

    /// Gives it another.
    pub fn set(self, value: impl Into<Val<T>>) {
        emit(Statement::Store(Place::Variable(self.0), value.into().id));
    }
}

impl<T: Number> Var<T> {
    /// Adds to it.
    pub fn increase(self, by: impl Into<Val<T>>) {
        self.set(self.get() + by);
    }
}
