import { Module } from "./module.js";
import { use } from "./runtime.js";

export * from "./public.js";

let loading: Promise<void> | undefined;

/** Loads frit, once for a page or a worker. Without `code`, it fetches `frit.wasm` from beside this file. */
export function load(code?: Response | PromiseLike<Response> | BufferSource): Promise<void> {
  loading ??= Promise.resolve(code ?? fetch(new URL("frit.wasm", import.meta.url)))
    .then(Module.instantiate)
    .then(use, (error: unknown) => {
      loading = undefined;
      throw error;
    });
  return loading;
}
