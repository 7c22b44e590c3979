//! The CPU backend against the reference interpreter, on every instruction set of this machine.

// It reads its model from files.
#[cfg(not(target_family = "wasm"))]
mod allocation;
mod errors;

use frit_cpu::{Cpu, Isa};
use frit_ir::{Backend, Tensor};
use frit_testing::{Noise, assert_agree, cases, random_graph};

fn backends() -> Vec<Cpu> {
    Isa::available().into_iter().map(|isa| Cpu::new(Some(3)).unwrap().with_isa(isa).poisoned()).collect()
}

#[test]
fn every_op_case_agrees_with_the_interpreter() {
    let cases = cases::all();
    for cpu in backends() {
        println!("on {}", cpu.isa().name());
        cases.iter().for_each(|case| case.check(&cpu));
    }
}

#[test]
fn random_graphs_agree_with_the_interpreter() {
    for cpu in backends() {
        for seed in 0..150 {
            let (function, runs) = random_graph(seed);
            assert_agree(&cpu, &function, &runs, 1e-4, &format!("seed {seed} on {}", cpu.isa().name()));
        }
    }
}

#[test]
fn a_token_gets_the_same_bits_in_any_tile_of_any_format() {
    let mut noise = Noise::new(4);
    let x = noise.floats(&[9, 544]);
    for (format, int8) in cases::formats().into_iter().flat_map(|format| [(format, false), (format, true)]) {
        let graph = frit_ir::Graph::new();
        let inputs =
            [graph.input("x", x.dtype(), frit_ir::dims!["n", 544]), graph.constant(noise.packed(&[100, 544], format))];
        graph.output("y", graph.apply(frit_ir::Op::MatMul { transposed: true, int8 }, &inputs));
        for cpu in backends() {
            let mut executor = cpu.compile(&graph.finish().unwrap()).unwrap();
            let mut by = |tokens: usize| {
                let parts = x.values::<f32>().unwrap().chunks(tokens * 544).map(|rows| {
                    executor.run(&[Tensor::new(&[rows.len() / 544, 544], rows.to_vec()).unwrap().view()]).unwrap();
                    executor.output(0).bytes.to_vec()
                });
                parts.collect::<Vec<_>>().concat()
            };
            let whole = by(9);
            assert!((1..9).all(|tokens| by(tokens) == whole), "{format}, int8 {int8}, on {}", cpu.isa().name());
        }
    }
}
