package frit;

import static java.lang.foreign.ValueLayout.JAVA_BOOLEAN;
import static java.lang.foreign.ValueLayout.JAVA_DOUBLE_UNALIGNED;
import static java.lang.foreign.ValueLayout.JAVA_FLOAT_UNALIGNED;
import static java.lang.foreign.ValueLayout.JAVA_INT_UNALIGNED;
import static java.lang.foreign.ValueLayout.JAVA_LONG_UNALIGNED;
import static java.lang.foreign.ValueLayout.JAVA_SHORT_UNALIGNED;

import java.lang.foreign.MemorySegment;
import java.util.Arrays;
import java.util.List;

/// The part of [Tensor] that copies from and to Java's arrays, which are flat and in row-major order.
public abstract sealed class NativeArray extends NativeObject permits Tensor {
    NativeArray(Handle handle) {
        super(handle);
    }

    /// The type of the elements.
    public abstract String dtype();

    /// The elements as little-endian bytes.
    public abstract byte[] toBytes();

    /// A tensor of `f32`. With no shape, it has one axis.
    public static Tensor of(float[] elements, long... shape) {
        return copy("f32", MemorySegment.ofArray(elements), elements.length, shape);
    }

    /// A tensor of `f64`. With no shape, it has one axis.
    public static Tensor of(double[] elements, long... shape) {
        return copy("f64", MemorySegment.ofArray(elements), elements.length, shape);
    }

    /// A tensor of `i32`. With no shape, it has one axis.
    public static Tensor of(int[] elements, long... shape) {
        return copy("i32", MemorySegment.ofArray(elements), elements.length, shape);
    }

    /// A tensor of `i64`. With no shape, it has one axis.
    public static Tensor of(long[] elements, long... shape) {
        return copy("i64", MemorySegment.ofArray(elements), elements.length, shape);
    }

    /// A tensor of `i16`. With no shape, it has one axis.
    public static Tensor of(short[] elements, long... shape) {
        return copy("i16", MemorySegment.ofArray(elements), elements.length, shape);
    }

    /// A tensor of `i8`, whose elements [#toBytes] gives back. With no shape, it has one axis.
    public static Tensor of(byte[] elements, long... shape) {
        return copy("i8", MemorySegment.ofArray(elements), elements.length, shape);
    }

    /// A tensor of `bool`. With no shape, it has one axis.
    public static Tensor of(boolean[] elements, long... shape) {
        var bytes = new byte[elements.length];
        for (int index = 0; index < bytes.length; index++) {
            bytes[index] = (byte) (elements[index] ? 1 : 0);
        }
        return copy("bool", MemorySegment.ofArray(bytes), bytes.length, shape);
    }

    /// The elements, which must be `f32`.
    public final float[] toFloats() {
        return bytesOf("f32").toArray(JAVA_FLOAT_UNALIGNED);
    }

    /// The elements, which must be `f64`.
    public final double[] toDoubles() {
        return bytesOf("f64").toArray(JAVA_DOUBLE_UNALIGNED);
    }

    /// The elements, which must be `i32`.
    public final int[] toInts() {
        return bytesOf("i32").toArray(JAVA_INT_UNALIGNED);
    }

    /// The elements, which must be `i64`.
    public final long[] toLongs() {
        return bytesOf("i64").toArray(JAVA_LONG_UNALIGNED);
    }

    /// The elements, which must be `i16`.
    public final short[] toShorts() {
        return bytesOf("i16").toArray(JAVA_SHORT_UNALIGNED);
    }

    /// The elements, which must be `bool`.
    public final boolean[] toBooleans() {
        var bytes = bytesOf("bool");
        var elements = new boolean[(int) bytes.byteSize()];
        for (int index = 0; index < elements.length; index++) {
            elements[index] = bytes.get(JAVA_BOOLEAN, index);
        }
        return elements;
    }

    private static Tensor copy(String dtype, MemorySegment bytes, long count, long[] shape) {
        var sizes = shape.length == 0 ? List.of(count) : Arrays.stream(shape).boxed().toList();
        return new Tensor((Handle) Items.call("Tensor.new", dtype, sizes, bytes));
    }

    private MemorySegment bytesOf(String wanted) {
        if (!dtype().equals(wanted)) {
            throw new FritException(ErrorKind.INPUT, "the tensor holds " + dtype() + ", not " + wanted);
        }
        return MemorySegment.ofArray(toBytes());
    }
}
