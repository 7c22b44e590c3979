//! Any text, as a graph. One that is read must print as a text that reads the same, and must survive being cut up.
#![no_main]

use frit_ir::text::{dot, is_graph, parse, print};
use frit_ir::{Graph, Weights};
use frit_testing::{cases, random_graph};

fn seeds() -> impl Iterator<Item = Vec<u8>> {
    let functions = cases::all().into_iter().map(|case| case.function).chain((0..20).map(|seed| random_graph(seed).0));
    let examples =
        include_str!("../../docs/graph-text.md").split("```frit").filter_map(|block| block.split("```").next());
    let texts = functions.map(|function| print(&function, &mut Weights::new())).chain(examples.map(str::to_owned));
    texts.filter(|text| text.len() < 4096 && parse(text, &Weights::new()).is_ok()).map(String::into_bytes)
}

libfuzzer_sys::fuzz_target!(init: frit_fuzz::seed("text", seeds()), |bytes: &[u8]| {
    let (claimed, mut weights) = (is_graph(bytes), Weights::new());
    let Ok(function) = parse(&String::from_utf8_lossy(bytes), &weights) else { return };
    assert!(claimed);
    let text = print(&function, &mut weights);
    assert_eq!(print(&parse(&text, &weights).unwrap(), &mut weights), text);
    dot(&function);
    if let Ok(parts) = Graph::from(function).partition(|name, scope| (name.len() + scope.len()) % 3) {
        _ = Graph::merge(parts.iter().map(|(_, part)| part));
    }
});
