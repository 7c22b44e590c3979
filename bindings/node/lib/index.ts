import { createRequire } from "node:module";

import { use } from "./runtime.js";

use(createRequire(import.meta.url)("./frit.node"));

export * from "./public.js";
