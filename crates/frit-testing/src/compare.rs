use frit_ir::{Backend, Function, Interpreter, Tensor};

/// Asserts that two tensors have one type, equal integers, and floats within `tolerance` of the largest one.
#[track_caller]
pub fn assert_close(found: &Tensor, wanted: &Tensor, tolerance: f64, what: &str) {
    assert_eq!((found.dtype(), found.shape()), (wanted.dtype(), wanted.shape()), "{what}");
    if !wanted.dtype().is_float() {
        return assert_eq!(found, wanted, "{what}");
    }
    let (found, wanted) = (found.to_f64(), wanted.to_f64());
    let scale = wanted.iter().filter(|value| value.is_finite()).fold(1.0, |most, value| value.abs().max(most));
    for (index, (a, b)) in found.iter().zip(&wanted).enumerate() {
        let close = a == b || (a.is_nan() && b.is_nan()) || (a - b).abs() <= tolerance * scale;
        assert!(close, "{what}: element {index} is {a}, not {b}");
    }
}

/// Asserts that `backend` and the interpreter give the same outputs in each of several runs.
#[track_caller]
pub fn assert_agree(backend: &dyn Backend, function: &Function, runs: &[Vec<Tensor>], tolerance: f64, what: &str) {
    let mut executor = backend.compile(function).unwrap_or_else(|error| panic!("{what}: {error}"));
    let mut interpreter = Interpreter::default();
    for (run, inputs) in runs.iter().enumerate() {
        let wanted = interpreter.run(function, inputs).unwrap_or_else(|error| panic!("{what}: {error}"));
        executor
            .run(&inputs.iter().map(Tensor::view).collect::<Vec<_>>())
            .unwrap_or_else(|error| panic!("{what}: {error}"));
        for (index, (wanted, (name, _))) in wanted.iter().zip(&function.outputs).enumerate() {
            let found = executor.output(index).to_tensor().expect("a whole output");
            assert_close(&found, wanted, tolerance, &format!("{what}, run {run}, output '{name}'"));
        }
    }
}
