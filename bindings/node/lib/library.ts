/** What the runtime needs of frit: in Node.js an addon, and in a browser a WebAssembly module. */
export interface Library {
  /** Calls a row of the table, such as `Value.add`. */
  call(method: string, args: Item[]): Item;
  /** Takes the arguments at once, and does the work later. */
  start(method: string, args: Item[], cancel: Held | undefined): Promise<Item> | Item;
  free(id: number): void;
}

/** An argument or a result. A whole number is a `bigint`, and the entries of a map are names and values in turn. */
export type Item =
  | undefined
  | boolean
  | bigint
  | number
  | string
  | Uint8Array
  | Item[]
  | { entries: Item[] }
  | Held
  | Failure;

/** An object that stays in frit until it is freed. */
export interface Held {
  id: number;
  class: string;
}

/** An error, with the code of its kind. */
export interface Failure {
  code: number;
  message: string;
}
