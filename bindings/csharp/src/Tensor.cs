using System.Runtime.InteropServices;

namespace Frit;

// The part of a tensor that copies from and to arrays.
public sealed partial class Tensor
{
    private static readonly Dictionary<Type, string> Dtypes = new()
    {
        [typeof(bool)] = "bool",
        [typeof(sbyte)] = "i8",
        [typeof(short)] = "i16",
        [typeof(int)] = "i32",
        [typeof(long)] = "i64",
        [typeof(byte)] = "u8",
        [typeof(ushort)] = "u16",
        [typeof(uint)] = "u32",
        [typeof(ulong)] = "u64",
        [typeof(Half)] = "f16",
        [typeof(float)] = "f32",
        [typeof(double)] = "f64",
    };

    /// <summary>A copy of the elements, with one axis.</summary>
    public static Tensor Of<T>(ReadOnlySpan<T> elements) where T : unmanaged => Of(elements, [elements.Length]);

    /// <summary>A copy of the elements, which are in row-major order.</summary>
    public static Tensor Of<T>(ReadOnlySpan<T> elements, IEnumerable<long> shape) where T : unmanaged
    {
        using var data = new Handle(Abi.Copy(MemoryMarshal.AsBytes(elements)));
        return new((Handle)Items.Call("Tensor.new", [DtypeOf<T>(), shape, data])!);
    }

    /// <summary>A copy of the elements in row-major order. They must be of this type.</summary>
    public T[] ToArray<T>() where T : unmanaged => Dtype == DtypeOf<T>()
        ? Items.Call("Tensor.to_bytes", [this], 0, bytes => MemoryMarshal.Cast<byte, T>(Abi.Data(bytes)).ToArray())
        : throw new FritException(ErrorKind.Input, $"the tensor holds {Dtype}, not {DtypeOf<T>()}");

    private static string DtypeOf<T>() =>
        Dtypes.GetValueOrDefault(typeof(T)) ?? throw new FritException(ErrorKind.Input, $"no tensor holds {typeof(T)}");
}
