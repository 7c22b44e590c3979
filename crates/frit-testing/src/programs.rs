//! WebAssembly programs that need no compiler for that target.

/// A module with both imports and a page of memory, whose `answer` is these instructions in text form.
/// `more` are further fields of the module.
pub fn module(instructions: &str, more: &str) -> Vec<u8> {
    let text = format!(
        r#"(module
            (import "frit" "call" (func $call (param i32 i32 i32 i32) (result i32)))
            (import "frit" "reply" (func $reply (param i32)))
            {more}
            (memory (export "memory") 1)
            (func $answer (export "answer") (local $size i32) (local $kept i32) {instructions}))"#
    );
    wat::parse_str(text).expect("a module in text form")
}

/// A program that makes each of the `calls` in turn, and then those that are `repeated` for ever.
///
/// A call is a line of JSON. A `$` in it stands for the last reply that was not `null`, and what follows a `|` is its
/// data, in the escapes of WebAssembly's text.
pub fn script(calls: &str, repeated: &str) -> Vec<u8> {
    /// Where the next call is put together, where its reply goes, and where the last is kept.
    const PLACES: [usize; 3] = [16 << 10, 32 << 10, 48 << 10];
    let ([next, fresh, kept], mut data, mut end) = (PLACES, String::new(), 0);
    let mut store = |text: &str, size: usize| {
        data += &format!("(data (i32.const {end}) \"{text}\")");
        end += size;
        format!("(i32.const {}) (i32.const {size})", end - size)
    };
    let mut instructions = |calls: &str| {
        let lines = calls.lines().map(str::trim).filter(|line| !line.is_empty());
        String::from_iter(lines.map(|line| {
            let (json, bytes) = line.split_once(" | ").unwrap_or((line, ""));
            let (before, after) = json.split_once('$').unwrap_or((json, ""));
            let middle = if before == json { "(i32.const 0)" } else { "(local.get $kept)" };
            let [first, last] = [before, after].map(|it| store(&String::from_iter(it.bytes().map(escaped)), it.len()));
            let (bytes, gap, size) = (store(bytes, bytes.len() / 3), next + before.len(), before.len() + after.len());
            format!(
                "(memory.copy (i32.const {next}) {first})
                (memory.copy (i32.const {gap}) (i32.const {kept}) {middle})
                (memory.copy (i32.add (i32.const {gap}) {middle}) {last})
                (local.set $size (call $call (i32.const {next}) (i32.add (i32.const {size}) {middle}) {bytes}))
                (call $reply (i32.const {fresh}))
                (if (i32.ne (i32.load (i32.const {fresh})) (i32.const {NULL})) (then
                    (memory.copy (i32.const {kept}) (i32.const {fresh}) (local.tee $kept (local.get $size)))))
                (i32.store (i32.const {fresh}) (i32.const 0))"
            )
        }))
    };
    let (once, again) = (instructions(calls), instructions(repeated));
    module(&if again.is_empty() { once } else { format!("{once} (loop $again {again} (br $again))") }, &data)
}

const NULL: u32 = u32::from_le_bytes(*b"null");

fn escaped(byte: u8) -> String {
    format!("\\{byte:02x}")
}

/// `values` as the data of a call in a [`script`].
pub fn floats(values: &[f32]) -> String {
    values.iter().flat_map(|value| value.to_le_bytes()).map(escaped).collect()
}
