using System.Collections;
using System.Runtime.CompilerServices;

namespace Frit;

/// <summary>Pieces that are made as they are asked for. A second loop goes on where the first has stopped.</summary>
public abstract class NativeStream<T> : NativeObject, IEnumerable<T> where T : class
{
    private protected NativeStream(Handle handle) : base(handle) { }

    /// <summary>The next piece, or null after the last.</summary>
    public abstract T? Next(CancellationToken cancellation = default);

    /// <summary>The pieces that are left, each made on the thread pool.</summary>
    public async IAsyncEnumerable<T> ReadAllAsync(
        [EnumeratorCancellation] CancellationToken cancellation = default)
    {
        while (await Task.Run(() => Next(cancellation), cancellation).ConfigureAwait(false) is { } piece)
        {
            yield return piece;
        }
    }

    /// <summary>The pieces that are left.</summary>
    public IEnumerator<T> GetEnumerator()
    {
        while (Next() is { } piece)
        {
            yield return piece;
        }
    }

    IEnumerator IEnumerable.GetEnumerator() => GetEnumerator();
}
