use frit::GenerateOptions;
use frit_testing::Counting;
use frit_testing::models::Variant;

use crate::Checkpoint;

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
    // Guesses make steps of new sizes, for which the arena grows.
    let options = options.speculate(false);
    let mut generation = model.generate("hello", &options.repetition_penalty(1.1).seed(1).stop(["never"])).unwrap();
    generation.next();
    let before = Counting::so_far();
    let pieces = generation.count();
    // Lists of tokens double now and then, and the cache takes pages.
    let others = Counting::so_far() - before - pieces;
    assert!(pieces > 200 && others < 60, "{others} allocations beside {pieces} pieces");
}
