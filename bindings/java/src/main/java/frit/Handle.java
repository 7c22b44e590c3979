package frit;

import java.lang.ref.Cleaner;

/// Owns an object of the library. Each call takes a share of its own, so closing never frees what is in use.
final class Handle {
    private static final Cleaner CLEANER = Cleaner.create();

    private final long item;
    private final String type;
    private Cleaner.Cleanable owner;

    Handle(long item, String type) {
        this.item = item;
        this.type = type;
        owner = CLEANER.register(this, () -> Abi.free(item));
    }

    /// Holding the lock also keeps this handle from the cleaner.
    synchronized long share() throws Throwable {
        if (owner == null) {
            throw new IllegalStateException("this " + type + " is closed");
        }
        return Abi.share(item);
    }

    synchronized void close() {
        if (owner != null) {
            owner.clean();
            owner = null;
        }
    }
}
