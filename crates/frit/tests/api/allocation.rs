#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use frit::GenerateOptions;
use frit_testing::models::Variant;

use crate::Checkpoint;

thread_local!(static ALLOCATIONS: Cell<usize> = const { Cell::new(0) });

struct Counting;

// SAFETY: every request goes to the system's allocator as it is.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's promises are those that `System` needs.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: `System` allocated it, with this layout.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[test]
fn a_token_allocates_only_its_text() {
    assert_only_text_is_allocated(&Checkpoint::endless());
}

#[test]
fn so_does_a_token_of_every_other_family() {
    Variant::ALL.map(Checkpoint::of).iter().for_each(assert_only_text_is_allocated);
}

fn assert_only_text_is_allocated(checkpoint: &Checkpoint) {
    let model = checkpoint.model();
    let options = GenerateOptions::default().max_tokens(300).temperature(1.0).top_k(40).top_p(0.9);
    let mut generation = model.generate("hello", &options.repetition_penalty(1.1).seed(1).stop(["never"])).unwrap();
    generation.next();
    let before = ALLOCATIONS.get();
    let pieces = generation.count();
    // Lists of tokens double now and then, and the cache takes pages.
    let others = ALLOCATIONS.get() - before - pieces;
    assert!(pieces > 200 && others < 60, "{others} allocations beside {pieces} pieces");
}
