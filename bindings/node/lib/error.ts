import type { ErrorKind } from "./kinds.js";

/** What every call throws or rejects with. */
export class FritError extends Error {
  override readonly name = "FritError";

  constructor(
    /** What has gone wrong. */
    readonly kind: ErrorKind,
    message: string,
    options?: ErrorOptions,
  ) {
    super(message, options);
  }
}
