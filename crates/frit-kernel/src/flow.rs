//! Branches and loops that are decided as the kernel runs.

use crate::build::{emit, nested};
use crate::syntax::Statement;
use crate::{Val, var};

/// Runs `then` in the threads where `condition` holds.
pub fn when(condition: Val<bool>, then: impl FnOnce()) {
    either(condition, then, || {});
}

/// Runs one of the two.
pub fn either(condition: Val<bool>, then: impl FnOnce(), otherwise: impl FnOnce()) {
    emit(Statement::If(condition.id, nested(then), nested(otherwise)));
}

/// Runs `body` for as long as `condition` holds.
pub fn repeat_while(condition: impl FnOnce() -> Val<bool>, body: impl FnOnce()) {
    emit(Statement::Loop(nested(|| {
        when(!condition(), leave);
        body();
    })));
}

/// Runs `body` on `start`, `start + step` and so on, below `end`.
pub fn repeat_by(
    start: impl Into<Val<u32>>,
    end: impl Into<Val<u32>>,
    step: impl Into<Val<u32>>,
    body: impl FnOnce(Val<u32>),
) {
    let (index, end, step) = (var(start), end.into(), step.into());
    let trip = || {
        body(index.get());
        index.increase(step);
    };
    repeat_while(|| index.get().lt(end), trip);
}

/// Runs `body` on each number below `count`.
pub fn repeat(count: impl Into<Val<u32>>, body: impl FnOnce(Val<u32>)) {
    repeat_by(0, count, 1, body);
}

/// Leaves the innermost loop.
pub fn leave() {
    emit(Statement::Break);
}

/// Ends the thread. If a barrier or a shuffle follows, the whole block must end with it.
pub fn quit() {
    emit(Statement::Return);
}

/// Waits for the whole block, all of which must come here, and shows each thread what the others wrote to shared memory.
pub fn barrier() {
    emit(Statement::Barrier);
}
