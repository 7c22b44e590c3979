import type { Tensor } from "./api.js";
import { FritError } from "./error.js";
import { NativeObject, call } from "./runtime.js";

const ARRAYS = {
  i8: Int8Array,
  i16: Int16Array,
  i32: Int32Array,
  i64: BigInt64Array,
  u8: Uint8Array,
  u16: Uint16Array,
  u32: Uint32Array,
  u64: BigUint64Array,
  f32: Float32Array,
  f64: Float64Array,
};

/** The array that holds each type of element. JavaScript has none of its own for the last three. */
export type Arrays = { [DType in keyof typeof ARRAYS]: (typeof ARRAYS)[DType]["prototype"] } & {
  bool: Uint8Array;
  f16: Float32Array;
  bf16: Float32Array;
};

/** A tensor's ways to and from typed arrays. Both copy. */
export abstract class NativeArray extends NativeObject {
  abstract readonly dtype: string;
  abstract toBytes(): Uint8Array;
  abstract toNumbers(): number[];

  /** A tensor of the array's type. Without a shape it has one axis. */
  static of(data: Arrays[keyof Arrays], shape?: readonly number[]): Tensor {
    const [dtype] = Object.entries(ARRAYS).find(([, type]) => type.name === data?.[Symbol.toStringTag]) ?? [];
    if (!dtype) throw new FritError("Input", "the data must be a typed array; Tensor.fromNumbers takes a plain one");
    return call("Tensor.new", [dtype, shape ?? [data.length], data]);
  }

  /** The elements in row-major order. Naming their type checks it, and tells TypeScript which array this is. */
  toArray<DType extends keyof Arrays = keyof Arrays>(dtype?: DType): Arrays[DType];
  toArray(wanted?: string): Arrays[keyof Arrays] {
    const dtype = this.dtype as keyof Arrays;
    if (wanted && wanted !== dtype) throw new FritError("Input", `the tensor holds ${dtype}, not ${wanted}`);
    if (dtype === "f16" || dtype === "bf16") return Float32Array.from(this.toNumbers());
    return new ARRAYS[dtype === "bool" ? "u8" : dtype](this.toBytes().buffer as ArrayBuffer);
  }
}
