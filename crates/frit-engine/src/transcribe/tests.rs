use frit_package::hearing::{Controls, Hearing};

use super::rules::Rules;
use super::search::{Ending, Hypothesis};
use super::window::Window;

const END: u32 = 10;
/// The first timestamp. There is one for each 100 samples.
const T: u32 = 20;

fn hearing() -> Hearing {
    let controls = Controls {
        start: 11,
        end: END,
        previous: None,
        transcribe: None,
        translate: None,
        no_speech: 18,
        no_timestamps: 19,
    };
    Hearing {
        rate: 100,
        window: 3000,
        tick: 100,
        context: 448,
        controls,
        languages: [].into(),
        language: None,
        translates: false,
        beams: 1,
        suppressed: vec![3],
        suppressed_first: vec![T],
        max_first_timestamp: Some(2),
    }
}

#[test]
fn timestamps_come_in_pairs_and_never_go_back() {
    let (hearing, falling) = (hearing(), Vec::from_iter((0..24).map(|token| -token as f32)));
    let rules = Rules { hearing: &hearing, timestamps: true };
    let allowed = |written: &[u32]| Vec::from_iter(rules.choices(written, &falling, 99).into_iter().map(|it| it.0));
    let others = Vec::from_iter((0..19).filter(|&token| token != 3));
    assert_eq!(allowed(&[]), [T + 1, T + 2]);
    assert_eq!(allowed(&[T + 1]), others);
    assert_eq!(allowed(&[T + 1, 5]), [&others[..], &[T + 2, T + 3]].concat());
    assert_eq!(allowed(&[T + 1, 5, T + 2]), [&others[9..], &[T + 2, T + 3]].concat());
    assert_eq!(allowed(&[T + 1, 5, T + 2, T + 2]), others);
    // No timestamp is the likeliest token, but together they are.
    let close = Vec::from_iter((0..24).map(|token| if token < T { -3.0 } else { -3.5 }));
    assert_eq!(rules.choices(&[T, 5], &close, 1)[0].0, T + 1);
}

#[test]
fn a_loop_is_cut_back_to_its_first_copy() {
    let hearing = hearing();
    let rules = Rules { hearing: &hearing, timestamps: true };
    let stutter = |copies| [vec![T, 1, 2], [4, 5].repeat(copies)].concat();
    assert_eq!((rules.before_loop(&stutter(15)), rules.before_loop(&stutter(16))), (None, Some(5)));
    let sentence = |time| [T + time, 1, 2, 4, 5, 6, 7, 8, 9, T + time + 1];
    let sentences = |copies| Vec::from_iter((0..copies).flat_map(sentence));
    assert_eq!((rules.before_loop(&sentences(3)), rules.before_loop(&sentences(4))), (None, Some(11)));
}

#[test]
fn the_next_window_starts_at_the_pause_after_the_last_whole_segment() {
    let (hearing, mut samples) = (hearing(), vec![0.5; 3000]);
    for pause in [1020, 2000] {
        samples[pause - 5..pause + 5].fill(0.0);
    }
    let split = |tokens: &[u32], is_last, ending| {
        let written = Hypothesis { tokens: tokens.into(), score: 0.0, ending };
        let window = Window { samples: &samples, is_last, margin: 100 };
        let (utterances, done) = window.split(Rules { hearing: &hearing, timestamps: true }, &written);
        (Vec::from_iter(utterances.into_iter().flat_map(|it| it.ids)), done)
    };
    let until = |end: u32| [T, 1, T + 10, T + 10, 2, T + end];
    assert_eq!(split(&until(20), false, Ending::Whole), (vec![1, 2], 2000));
    assert_eq!(split(&until(30), false, Ending::Whole), (vec![1], 1020));
    assert_eq!(split(&until(30), true, Ending::Whole), (vec![1, 2], 3000));
    assert_eq!(split(&until(20), true, Ending::Loop), (vec![1, 2], 2000));
    assert_eq!(split(&until(20)[..5], true, Ending::Whole), (vec![1], 1020));
    assert_eq!(split(&[T, 1, 2], false, Ending::Whole), (vec![1, 2], 3000));
    assert_eq!(split(&[T], false, Ending::Whole), (vec![], 2800));
}
