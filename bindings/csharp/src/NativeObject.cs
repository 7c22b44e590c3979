namespace Frit;

/// <summary>An object in frit's library. It is freed when it is disposed, or else after it is unreachable.</summary>
public abstract class NativeObject : IDisposable
{
    private readonly Handle handle;

    private protected NativeObject(Handle handle) => this.handle = handle;

    /// <summary>Frees it, once the calls that are under way have ended. Later calls throw.</summary>
    public void Dispose()
    {
        handle.Dispose();
        GC.SuppressFinalize(this);
    }

    internal nint Share()
    {
        ObjectDisposedException.ThrowIf(handle.IsClosed, this);
        return handle.Share();
    }
}
