use frit_ir::Dim;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

#[test]
fn equal_sizes_are_equal_dims() {
    let (a, b) = (Dim::from("a"), Dim::from("b"));
    assert_eq!((&a + 1) * (&b + 2) - &a * &b, &b + &a * 2 + 2);
    assert_eq!((&a * &b * 6 + 4) / 2, &b * &a * 3 + 2);
    assert_eq!(&a * &b * 8 / (&b * 4), &a * 2);
    assert_eq!((&a * 4 + 7) % 4, 3.into());
    assert_eq!(a.at_most(&b), b.at_most(&a));
    assert_eq!(a.at_least(&a + &b), &a + &b);
    assert_eq!(((&a - 3) / 2 * 5 - &b).to_string(), "-b + 5*div(a - 3, 2)");
}

#[test]
fn overflow_and_runaway_growth_are_invalid_for_good() {
    let huge = Dim::from("a") * i64::MAX * 2;
    assert!(!(&huge - &huge).is_valid() && !(huge * Dim::from(0)).is_valid() && !(Dim::from("a") / 0).is_valid());
    assert!(!(0..100).fold(Dim::from("a"), |dim, _| (&dim + "b") * dim.at_most("c")).is_valid());
}

/// A dim, and its value when `a` is 3 and `b` is 7.
fn expression() -> impl Strategy<Value = (Dim, i64)> {
    let leaf = prop_oneof![Just(("a".into(), 3)), Just(("b".into(), 7)), (-4i64..9).prop_map(|n| (Dim::from(n), n))];
    leaf.prop_recursive(3, 12, 2, |inner| {
        (inner.clone(), inner, 0..7).prop_map(|((x, m), (y, n), op)| match op {
            0 => (x - y, m - n),
            1 => (x * y, m * n),
            2 if n > 0 => (x / y, m.div_euclid(n)),
            3 if n > 0 => (x % y, m.rem_euclid(n)),
            4 => (x.at_most(y), m.min(n)),
            5 => (x.at_least(y), m.max(n)),
            _ => (x + y, m + n),
        })
    })
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn the_canonical_form_keeps_the_value((dim, value) in expression()) {
        let symbol = |name: &frit_ir::Name| Some(if &**name == "a" { 3 } else { 7 });
        prop_assert_eq!(dim.evaluate(&symbol), Some(value));
    }
}
