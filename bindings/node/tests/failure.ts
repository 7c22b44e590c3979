import type { ErrorKind } from "frit";

/** What `assert.throws` and `assert.rejects` compare an error with. */
export function failure(kind: ErrorKind, message: RegExp): object {
  return { name: "FritError", kind, message };
}
