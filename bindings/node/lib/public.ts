// What both the package for Node.js and that for browsers export.

/// <reference lib="esnext.disposable" preserve="true" />

export * from "./api.js";
export type { Arrays } from "./arrays.js";
export { FritError } from "./error.js";
export type { ErrorKind } from "./kinds.js";
export type { Abortable } from "./runtime.js";
