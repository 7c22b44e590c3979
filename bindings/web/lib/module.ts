// The WebAssembly module as a `Library`. It exports the C ABI, and what bindings/c/src/browser.rs adds to that.

import { ERROR_KINDS } from "./kinds.js";
import type { Held, Item, Library } from "./library.js";

type Pointer = number;

interface Exports {
  memory: WebAssembly.Memory;
  frit_start(): void;
  frit_item_bool(value: number): Pointer;
  frit_item_int(value: bigint): Pointer;
  frit_item_float(value: number): Pointer;
  frit_item_text(text: Pointer, size: number): Pointer;
  frit_item_zeroed(size: number): Pointer;
  frit_item_list(items: Pointer, count: number): Pointer;
  frit_item_map(items: Pointer, count: number): Pointer;
  frit_item_share(item: Pointer): Pointer;
  frit_item_free(item: Pointer): void;
  frit_call(method: Pointer, args: Pointer, count: number, cancel: Pointer): Pointer;
  frit_item_tag(item: Pointer): Tag;
  frit_item_to_int(item: Pointer): bigint;
  frit_item_to_float(item: Pointer): number;
  frit_item_data(item: Pointer): Pointer;
  frit_item_size(item: Pointer): number;
  frit_item_at(item: Pointer, index: number): Pointer;
  frit_item_name_at(item: Pointer, index: number): Pointer;
}

enum Tag { None, Bool, Int, Float, Text, Bytes, List, Map, Object, Error }

const encoder = new TextEncoder();
const decoder = new TextDecoder("utf-8", { ignoreBOM: true });

export class Module implements Library {
  #abi!: Exports;
  /** Why it has trapped. A trap skips Rust's destructors and leaves its locks held, so nothing may run after one. */
  #fault: string | undefined;

  static async instantiate(code: Response | BufferSource): Promise<Module> {
    const module = new Module();
    const env = {
      now: () => performance.timeOrigin + performance.now(),
      fill_random: (start: Pointer, size: number) => void crypto.getRandomValues(module.#view(start, size)),
      panicked: (start: Pointer, size: number) => void (module.#fault = decoder.decode(module.#view(start, size))),
    };
    const { instance } = await (code instanceof Response
      ? WebAssembly.instantiateStreaming(code, { env })
      : WebAssembly.instantiate(code, { env }));
    module.#abi = instance.exports as unknown as Exports;
    module.#abi.frit_start();
    return module;
  }

  call(method: string, args: Item[]): Item {
    return this.#guard(() => this.#call(method, args.map((it) => this.#make(it)), undefined));
  }

  start(method: string, args: Item[], cancel: Held | undefined): Promise<Item> | Item {
    return this.#guard(() => {
      const made = args.map((it) => this.#make(it));
      return nextTask().then(() => this.#guard(() => this.#call(method, made, cancel)));
    });
  }

  free(id: number): void {
    this.#guard(() => this.#abi.frit_item_free(id));
  }

  #guard<T>(work: () => T): T | Item {
    try {
      if (this.#fault === undefined) return work();
    } catch (error) {
      this.#fault ??= String(error);
    }
    const message = `frit has stopped, and needs a new page or worker: ${this.#fault}`;
    return { code: ERROR_KINDS.indexOf("Internal") + 1, message };
  }

  #call(method: string, args: Pointer[], cancel: Held | undefined): Item {
    const result = this.#lend(encoder.encode(`${method}\0`), (name) =>
      this.#lend(Uint32Array.from(args), (start) => this.#abi.frit_call(name, start, args.length, cancel?.id ?? 0)),
    );
    const item = this.#read(result);
    this.#abi.frit_item_free(result);
    return item;
  }

  #make(item: Item): Pointer {
    const abi = this.#abi;
    const all = (items: Item[]): Uint32Array => Uint32Array.from(items, (it) => this.#make(it));
    if (item === undefined) return 0;
    if (typeof item === "boolean") return abi.frit_item_bool(Number(item));
    if (typeof item === "bigint") return abi.frit_item_int(item);
    if (typeof item === "number") return abi.frit_item_float(item);
    if (typeof item === "string") {
      const bytes = encoder.encode(item);
      return this.#lend(bytes, (start) => abi.frit_item_text(start, bytes.length));
    }
    if (item instanceof Uint8Array) return this.#copy(item);
    if (Array.isArray(item)) return this.#lend(all(item), (start) => abi.frit_item_list(start, item.length));
    if ("entries" in item) {
      return this.#lend(all(item.entries), (start) => abi.frit_item_map(start, item.entries.length / 2));
    }
    return abi.frit_item_share((item as Held).id);
  }

  #read(item: Pointer): Item {
    const abi = this.#abi;
    const each = <T>(entry: (index: number) => T): T[] =>
      Array.from({ length: abi.frit_item_size(item) }, (_, index) => entry(index));
    const at = (index: number): Item => this.#read(abi.frit_item_at(item, index));
    const name = (index: number): Item => this.#read(abi.frit_item_name_at(item, index));
    const text = (): string => decoder.decode(this.#data(item));
    switch (abi.frit_item_tag(item)) {
      case Tag.None: return undefined;
      case Tag.Bool: return abi.frit_item_to_int(item) !== 0n;
      case Tag.Int: return abi.frit_item_to_int(item);
      case Tag.Float: return abi.frit_item_to_float(item);
      case Tag.Text: return text();
      case Tag.Bytes: return this.#data(item).slice();
      case Tag.List: return each(at);
      case Tag.Map: return { entries: each((index) => [name(index), at(index)]).flat() };
      case Tag.Object: return { id: abi.frit_item_share(item), class: text() };
      case Tag.Error: return { code: Number(abi.frit_item_to_int(item)), message: text() };
    }
  }

  /** An item of these bytes, or the error that there is no room. */
  #copy({ buffer, byteOffset, byteLength }: ArrayBufferView): Pointer {
    const item = this.#abi.frit_item_zeroed(Math.min(byteLength, 2 ** 32 - 1));
    if (this.#abi.frit_item_tag(item) === Tag.Error) return item;
    this.#data(item).set(new Uint8Array(buffer, byteOffset, byteLength));
    return item;
  }

  /** What `make` makes of a copy of `bytes` in the module's memory. */
  #lend(bytes: ArrayBufferView, make: (start: Pointer) => Pointer): Pointer {
    const copy = this.#copy(bytes);
    if (this.#abi.frit_item_tag(copy) === Tag.Error) return copy;
    const made = make(this.#abi.frit_item_data(copy));
    this.#abi.frit_item_free(copy);
    return made;
  }

  #data(item: Pointer): Uint8Array {
    return this.#view(this.#abi.frit_item_data(item), this.#abi.frit_item_size(item));
  }

  /** It lasts until the memory grows. Addresses from 2 GiB on arrive as negative numbers. */
  #view(start: Pointer, size: number): Uint8Array<ArrayBuffer> {
    return new Uint8Array(this.#abi.memory.buffer, start >>> 0, size >>> 0);
  }
}

/** Lets events in, such as a click that aborts. A timer would wait 4 ms, and a second in a hidden tab. */
function nextTask(): Promise<void> {
  const { port1, port2 } = new MessageChannel();
  port2.postMessage(undefined);
  return new Promise((resolve) => (port1.onmessage = () => resolve(port1.close())));
}
