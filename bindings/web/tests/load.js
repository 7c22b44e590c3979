// Loads the module under Node.js, whose `fetch` reads no files.
import { readFileSync } from "node:fs";

import { load } from "frit-web";

await load(readFileSync(new URL(import.meta.resolve("frit-web/frit.wasm"))));
