package frit;

/// An object that lives in frit's library. It is freed when it is closed, or else some time after it is unreachable.
public abstract class NativeObject implements AutoCloseable {
    final Handle handle;

    NativeObject(Handle handle) {
        this.handle = handle;
    }

    /// Frees it, once the calls that are under way have ended. Later calls throw an [IllegalStateException].
    @Override
    public final void close() {
        handle.close();
    }
}
