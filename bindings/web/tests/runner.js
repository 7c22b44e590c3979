// runner.js MODULE: runs Rust's tests. On this target they cannot print, and a failure is a trap whose stack names it.
import { readFileSync } from "node:fs";

Error.stackTraceLimit = 40;
const { instance } = await WebAssembly.instantiate(readFileSync(process.argv[2]));
process.exitCode = instance.exports.main(0, 0);
