// Between JavaScript's values and frit's items. Results are `any`, since the generated methods know their types.

import { FritError } from "./error.js";
import { ERROR_KINDS, MAX_DEPTH } from "./kinds.js";
import type { Held, Item, Library } from "./library.js";

/** What every method that gives a promise takes in its last argument. */
export interface Abortable {
  /** Ends generating, embedding, transcribing and training at their next step, with the kind `Cancelled`. */
  signal?: AbortSignal | undefined;
}

let loaded: Library | undefined;
const classes = new Map<string, Function>();
/** The objects that are open. */
const held = new WeakMap<NativeObject, Held>();
/** The signal that a stream was started with. */
const signals = new WeakMap<object, AbortSignal>();
const collector = new FinalizationRegistry<number>((id) => library().free(id));

export function use(library: Library): void {
  loaded = library;
}

function library(): Library {
  if (!loaded) throw new FritError("Input", "frit is not loaded yet; await load() first");
  return loaded;
}

export function register(all: Record<string, Function>): void {
  for (const [name, type] of Object.entries(all)) classes.set(name, type);
}

/** The proof that a new object comes from frit. */
export class Handle {
  constructor(readonly held: Held) {}
}

/** Something that lives in frit's memory. */
export class NativeObject {
  protected constructor(handle: Handle) {
    if (!(handle instanceof Handle)) {
      const advice = "create" in new.target ? `await ${new.target.name}.create()` : "it comes from a method";
      throw new FritError("Input", `${new.target.name} has no constructor; ${advice}`);
    }
    held.set(this, handle.held);
    collector.register(this, handle.held.id, this);
  }

  /** Frees it without waiting for the collector. Calls that are under way finish, and later ones are errors. */
  close(): void {
    const own = held.get(this);
    if (!own) return;
    held.delete(this);
    collector.unregister(this);
    library().free(own.id);
  }

  [Symbol.dispose](): void {
    this.close();
  }
}

/** Something to read with `for await`. A loop that is left early closes it. */
export abstract class NativeStream<T> extends NativeObject {
  abstract next(): Promise<T | undefined>;

  async *[Symbol.asyncIterator](): AsyncGenerator<T, void, undefined> {
    let hasEnded = false;
    try {
      for (let element; (element = await this.next()) !== undefined; ) yield element;
      hasEnded = true;
    } finally {
      if (!hasEnded) this.close();
    }
  }
}

export function call(method: string, args: unknown[]): any {
  return give(library().call(method, takeAll(args)));
}

export function construct(method: string, args: unknown[]): Handle {
  return new Handle(checked(library().call(method, takeAll(args))) as Held);
}

/** `options` holds the signal, and the method's own options if it has any. */
export async function start(method: string, args: unknown[], options: Abortable | undefined): Promise<any> {
  if (options != null && !isPlain(options)) throw new FritError("Input", `${method} takes an object of options last`);
  const { signal = signals.get(args[0] as object), ...own } = (options ?? {}) as Abortable;
  if (signal && !(signal instanceof AbortSignal)) throw new FritError("Input", "'signal' must be an AbortSignal");
  const items = takeAll(Object.keys(own).length > 0 ? [...args, fields(own)] : args);

  const cancel = signal && construct("Cancel.new", []).held;
  const abort = (): Item => library().call("Cancel.cancel", [cancel]);
  if (signal?.aborted) abort();
  signal?.addEventListener("abort", abort);
  try {
    const result = give(checked(await library().start(method, items, cancel), signal));
    if (signal && result instanceof NativeStream) signals.set(result, signal);
    return result;
  } finally {
    signal?.removeEventListener("abort", abort);
    if (cancel) library().free(cancel.id);
  }
}

/** Options, or a list of them, under the names that frit knows. Anything else is left for frit to judge. */
export function fields(options: unknown): unknown {
  if (Array.isArray(options)) return options.map((it) => (isPlain(it) ? fields(it) : it));
  if (!isPlain(options)) return options;
  const snake = (name: string): string => name.replace(/[A-Z]/g, (capital) => `_${capital.toLowerCase()}`);
  return Object.fromEntries(Object.entries(options).map(([name, value]) => [snake(name), value]));
}

/** Whether it is an object literal, of this realm or of another. */
function isPlain(value: unknown): value is Record<string, unknown> {
  return typeof value === "object" && value !== null && !Object.getPrototypeOf(Object.getPrototypeOf(value) ?? value);
}

function takeAll(values: unknown[], depth = 0): Item[] {
  if (depth > MAX_DEPTH) throw new FritError("Limit", `lists and objects nest more than ${MAX_DEPTH} deep`);
  return Array.from(values, (value) => take(value, depth + 1));
}

function take(value: unknown, depth: number): Item {
  if (value == null) return undefined;
  if (typeof value === "boolean" || typeof value === "string") return value;
  if (typeof value === "number") return Number.isSafeInteger(value) && !Object.is(value, -0) ? BigInt(value) : value;
  if (typeof value === "bigint") {
    if (BigInt.asIntN(64, value) !== value) throw new FritError("Input", `${value} does not fit in 64 signed bits`);
    return value;
  }
  if (value instanceof NativeObject) {
    if (!held.has(value)) throw new FritError("Input", `the ${value.constructor.name} is closed`);
    return held.get(value);
  }
  if (Array.isArray(value)) return takeAll(value, depth);
  if (ArrayBuffer.isView(value)) return new Uint8Array(value.buffer, value.byteOffset, value.byteLength);
  if (value instanceof ArrayBuffer) return new Uint8Array(value);
  if (isPlain(value)) return { entries: takeAll(Object.entries(value).flat(), depth) };
  const advice = value instanceof Promise ? "; await it first" : "";
  throw new FritError("Input", `frit takes no ${Object(value).constructor?.name ?? "such object"}${advice}`);
}

function checked(item: Item, signal?: AbortSignal): Item {
  if (typeof item !== "object" || !("code" in item)) return item;
  const kind = ERROR_KINDS[item.code - 1] ?? "Internal";
  throw new FritError(kind, item.message, kind === "Cancelled" ? { cause: signal?.reason } : {});
}

function give(result: Item): unknown {
  const item = checked(result);
  if (typeof item === "bigint") return Number.isSafeInteger(Number(item)) ? Number(item) : item;
  if (typeof item !== "object" || item instanceof Uint8Array) return item;
  if (Array.isArray(item)) return item.map(give);
  if ("entries" in item) {
    const { entries } = item;
    return Object.fromEntries(entries.flatMap((name, at) => (at % 2 ? [] : [[name, give(entries[at + 1])]])));
  }
  // The class's own constructor would make another object.
  return Reflect.construct(NativeObject, [new Handle(item as Held)], classes.get((item as Held).class));
}
