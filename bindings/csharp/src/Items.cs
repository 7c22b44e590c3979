using System.Collections;
using System.Runtime.InteropServices;
using System.Text;
using System.Text.Json.Nodes;
using static Frit.Abi;

namespace Frit;

/// <summary>The entries of a map, a record or some options.</summary>
internal sealed class Fields : OrderedDictionary<string, object?>;

internal interface IOptions
{
    Fields Fields { get; }
}

internal interface IUnion
{
    object Content { get; }
}

/// <summary>Calls methods, and turns C#'s values into items and back.</summary>
internal static class Items
{
    private static readonly UTF8Encoding Utf8 = new(encoderShouldEmitUTF8Identifier: false, throwOnInvalidBytes: true);

    public static object? Call(string method, object?[] arguments) => Call(method, arguments, 0, Read);

    public static object? Call(string method, object?[] arguments, CancellationToken cancellation)
    {
        if (!cancellation.CanBeCanceled)
        {
            return Call(method, arguments);
        }
        // Disposing the registration waits for its callback, so that never meets a freed handle.
        using var cancel = (Handle)Call("Cancel.new", [])!;
        using var registration = cancellation.Register(() => Call("Cancel.cancel", [cancel]));
        try
        {
            return Call(method, arguments, cancel.DangerousGetHandle(), Read);
        }
        catch (FritException error) when (error.Kind == ErrorKind.Cancelled)
        {
            throw new OperationCanceledException(error.Message, error, cancellation);
        }
    }

    /// <summary>Lends the result to <paramref name="read"/>, unless it is an error.</summary>
    public static T Call<T>(string method, object?[] arguments, nint cancel, Func<nint, T> read)
    {
        var result = Gather(arguments, items => frit_call(method, items, (nuint)items.Length, cancel));
        try
        {
            return frit_item_tag(result) == Tag.Error
                ? throw new FritException((ErrorKind)frit_item_to_int(result), ReadText(result))
                : read(result);
        }
        finally
        {
            frit_item_free(result);
        }
    }

    public static Fields? Entries<T>(IEnumerable<KeyValuePair<string, T>>? entries)
    {
        var fields = new Fields();
        foreach (var (name, value) in entries ?? [])
        {
            if (!fields.TryAdd(name, value))
            {
                throw new FritException(ErrorKind.Input, $"'{name}' is given twice");
            }
        }
        return entries is null ? null : fields;
    }

    public static IReadOnlyList<T> List<T>(object? list, Func<object?, T> typed) => [.. ((object?[])list!).Select(typed)];

    public static IReadOnlyDictionary<string, T> Map<T>(object? map, Func<object?, T> typed) =>
        ((Fields)map!).ToDictionary(entry => entry.Key, entry => typed(entry.Value));

    public static T? Optional<T>(object? value, Func<object, T> typed) => value is null ? default : typed(value);

    private static nint Write(object? value) => value switch
    {
        null => 0,
        Handle handle => handle.Share(),
        NativeObject native => native.Share(),
        bool truth => frit_item_bool(truth ? 1 : 0),
        long number => frit_item_int(number),
        double number => frit_item_float(number),
        string text => WriteText(text),
        JsonNode json => WriteText(json.ToJsonString()),
        byte[] bytes => Copy(bytes),
        IUnion union => Write(union.Content),
        IOptions options => Write(options.Fields),
        Fields fields => Gather(
            fields.SelectMany(entry => new[] { entry.Key, entry.Value }),
            items => frit_item_map(items, (nuint)items.Length / 2)),
        IEnumerable list => Gather(list, items => frit_item_list(items, (nuint)items.Length)),
        _ => throw new FritException(ErrorKind.Input, $"frit takes no {value.GetType()}"),
    };

    private static nint WriteText(string text)
    {
        try
        {
            var bytes = Utf8.GetBytes(text);
            return frit_item_text(bytes, (nuint)bytes.Length);
        }
        catch (EncoderFallbackException)
        {
            throw new FritException(ErrorKind.Input, "a text holds half of a surrogate pair");
        }
    }

    /// <summary>Hands an item for each value to <paramref name="take"/>, or frees them if one cannot be made.</summary>
    private static nint Gather(IEnumerable values, Func<ReadOnlySpan<nint>, nint> take)
    {
        var items = new List<nint>();
        try
        {
            foreach (var value in values)
            {
                items.Add(Write(value));
            }
        }
        catch
        {
            items.ForEach(frit_item_free);
            throw;
        }
        return take(CollectionsMarshal.AsSpan(items));
    }

    private static object? Read(nint item) => frit_item_tag(item) switch
    {
        Tag.Bool => frit_item_to_int(item) != 0,
        Tag.Int => frit_item_to_int(item),
        Tag.Float => frit_item_to_float(item),
        Tag.Text => ReadText(item),
        Tag.Bytes => Data(item).ToArray(),
        Tag.List => Indices(item).Select(index => Read(frit_item_at(item, index))).ToArray(),
        Tag.Map => Entries(Indices(item).Select(
            index => KeyValuePair.Create(ReadText(frit_item_name_at(item, index)), Read(frit_item_at(item, index))))),
        Tag.Object => new Handle(frit_item_share(item)),
        _ => null,
    };

    private static string ReadText(nint item) => Utf8.GetString(Data(item));

    private static IEnumerable<nuint> Indices(nint item) =>
        Enumerable.Range(0, checked((int)frit_item_size(item))).Select(index => (nuint)index);
}
