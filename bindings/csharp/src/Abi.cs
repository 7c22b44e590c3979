using System.Runtime.InteropServices;

namespace Frit;

internal enum Tag { None, Bool, Int, Float, Text, Bytes, List, Map, Object, Error }

/// <summary>The functions of <c>frit/abi.h</c>. An item is its address.</summary>
internal static unsafe partial class Abi
{
    private const string Library = "frit_c";

    /// <summary>The bytes or the text of an item, which must outlive the span.</summary>
    public static ReadOnlySpan<byte> Data(nint item) => new(frit_item_data(item), checked((int)frit_item_size(item)));

    public static nint Copy(ReadOnlySpan<byte> bytes) => frit_item_bytes(bytes, (nuint)bytes.Length, 0, 0);

    [LibraryImport(Library)] public static partial nint frit_item_bool(int value);
    [LibraryImport(Library)] public static partial nint frit_item_int(long value);
    [LibraryImport(Library)] public static partial nint frit_item_float(double value);
    [LibraryImport(Library)] public static partial nint frit_item_text(ReadOnlySpan<byte> text, nuint size);
    [LibraryImport(Library)] public static partial nint frit_item_list(ReadOnlySpan<nint> items, nuint count);
    [LibraryImport(Library)] public static partial nint frit_item_map(ReadOnlySpan<nint> items, nuint count);
    [LibraryImport(Library)] public static partial nint frit_item_share(nint item);
    [LibraryImport(Library)] public static partial void frit_item_free(nint item);
    [LibraryImport(Library)] public static partial Tag frit_item_tag(nint item);
    [LibraryImport(Library)] public static partial long frit_item_to_int(nint item);
    [LibraryImport(Library)] public static partial double frit_item_to_float(nint item);
    [LibraryImport(Library)] public static partial nuint frit_item_size(nint item);
    [LibraryImport(Library)] public static partial nint frit_item_at(nint item, nuint index);
    [LibraryImport(Library)] public static partial nint frit_item_name_at(nint item, nuint index);
    [LibraryImport(Library)] private static partial void* frit_item_data(nint item);

    [LibraryImport(Library)]
    private static partial nint frit_item_bytes(ReadOnlySpan<byte> data, nuint size, nint release, nint owner);

    [LibraryImport(Library, StringMarshalling = StringMarshalling.Utf8)]
    public static partial nint frit_call(string method, ReadOnlySpan<nint> arguments, nuint count, nint cancel);
}
