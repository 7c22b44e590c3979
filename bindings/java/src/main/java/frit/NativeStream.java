package frit;

import java.util.Iterator;
import java.util.Optional;
import java.util.stream.Stream;

/// Pieces that are made as they are asked for. Each is given once, so a second loop goes on where the first has stopped.
///
/// @param <T> a piece
public abstract class NativeStream<T> extends NativeObject implements Iterable<T> {
    NativeStream(Handle handle) {
        super(handle);
    }

    /// The next piece, or nothing after the last.
    public abstract Optional<T> next();

    /// The pieces that are left.
    public final Stream<T> stream() {
        return Stream.iterate(Optional.<T>empty(), _ -> next()).skip(1).takeWhile(Optional::isPresent).map(Optional::get);
    }

    @Override
    public final Iterator<T> iterator() {
        return stream().iterator();
    }
}
