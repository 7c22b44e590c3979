package frit;

import static java.lang.foreign.ValueLayout.ADDRESS;
import static java.lang.foreign.ValueLayout.JAVA_DOUBLE;
import static java.lang.foreign.ValueLayout.JAVA_INT;
import static java.lang.foreign.ValueLayout.JAVA_LONG;

import java.io.IOException;
import java.io.UncheckedIOException;
import java.lang.foreign.Arena;
import java.lang.foreign.FunctionDescriptor;
import java.lang.foreign.Linker;
import java.lang.foreign.MemoryLayout;
import java.lang.foreign.MemorySegment;
import java.lang.foreign.SymbolLookup;
import java.lang.invoke.MethodHandle;
import java.nio.file.Files;
import java.nio.file.Path;

/// The functions of `frit/abi.h`. An item is its address, which has 64 bits wherever frit runs.
@SuppressWarnings("restricted")
final class Abi {
    static final int NONE = 0, BOOL = 1, INT = 2, FLOAT = 3, TEXT = 4, BYTES = 5, LIST = 6, MAP = 7, OBJECT = 8;

    private static final SymbolLookup LIBRARY = load();

    static final MethodHandle ITEM_BOOL = function("frit_item_bool", JAVA_LONG, JAVA_INT);
    static final MethodHandle ITEM_INT = function("frit_item_int", JAVA_LONG, JAVA_LONG);
    static final MethodHandle ITEM_FLOAT = function("frit_item_float", JAVA_LONG, JAVA_DOUBLE);
    static final MethodHandle ITEM_TEXT = copier("frit_item_text", ADDRESS, JAVA_LONG);
    static final MethodHandle ITEM_BYTES = copier("frit_item_bytes", ADDRESS, JAVA_LONG, JAVA_LONG, JAVA_LONG);
    static final MethodHandle ITEM_LIST = copier("frit_item_list", ADDRESS, JAVA_LONG);
    static final MethodHandle ITEM_MAP = copier("frit_item_map", ADDRESS, JAVA_LONG);
    static final MethodHandle CALL = function("frit_call", JAVA_LONG, ADDRESS, ADDRESS, JAVA_LONG, JAVA_LONG);
    static final MethodHandle TAG = function("frit_item_tag", JAVA_INT, JAVA_LONG);
    static final MethodHandle TO_INT = function("frit_item_to_int", JAVA_LONG, JAVA_LONG);
    static final MethodHandle TO_FLOAT = function("frit_item_to_float", JAVA_DOUBLE, JAVA_LONG);
    static final MethodHandle SIZE = function("frit_item_size", JAVA_LONG, JAVA_LONG);
    static final MethodHandle AT = function("frit_item_at", JAVA_LONG, JAVA_LONG, JAVA_LONG);
    static final MethodHandle NAME_AT = function("frit_item_name_at", JAVA_LONG, JAVA_LONG, JAVA_LONG);
    private static final MethodHandle DATA = function("frit_item_data", ADDRESS, JAVA_LONG);
    private static final MethodHandle SHARE = function("frit_item_share", JAVA_LONG, JAVA_LONG);
    private static final MethodHandle FREE = link("frit_item_free", FunctionDescriptor.ofVoid(JAVA_LONG));

    private Abi() {}

    static MemorySegment data(long item) throws Throwable {
        return ((MemorySegment) DATA.invokeExact(item)).reinterpret((long) SIZE.invokeExact(item));
    }

    static long share(long item) throws Throwable {
        return (long) SHARE.invokeExact(item);
    }

    static void free(long item) {
        try {
            FREE.invokeExact(item);
        } catch (Throwable cause) {
            throw unchecked(cause);
        }
    }

    /// A method handle says that it throws anything, but those here throw nothing that is checked.
    static RuntimeException unchecked(Throwable cause) {
        if (cause instanceof Error error) {
            throw error;
        }
        return cause instanceof RuntimeException plain ? plain : new IllegalStateException(cause);
    }

    private static MethodHandle function(String name, MemoryLayout result, MemoryLayout... parameters) {
        return link(name, FunctionDescriptor.of(result, parameters));
    }

    /// A function that only copies, and so may read Java's heap.
    private static MethodHandle copier(String name, MemoryLayout... parameters) {
        return link(name, FunctionDescriptor.of(JAVA_LONG, parameters), Linker.Option.critical(true));
    }

    private static MethodHandle link(String name, FunctionDescriptor signature, Linker.Option... options) {
        var address = LIBRARY.find(name).orElseThrow(() -> new UnsatisfiedLinkError("frit's library lacks " + name));
        return Linker.nativeLinker().downcallHandle(address, signature, options);
    }

    private static SymbolLookup load() {
        var chosen = System.getProperty("frit.library");
        if (chosen != null) {
            return SymbolLookup.libraryLookup(Path.of(chosen), Arena.global());
        }
        var processor = System.getProperty("os.arch").replace("amd64", "x86_64");
        var name = System.mapLibraryName("frit_c");
        try (var packed = Abi.class.getResourceAsStream("/META-INF/native/" + processor + "/" + name)) {
            if (packed == null) {
                throw new UnsatisfiedLinkError("this jar has no " + name + " for " + processor);
            }
            var copy = Files.createTempFile("frit-", "-" + name);
            try {
                try (var file = Files.newOutputStream(copy)) {
                    packed.transferTo(file);
                }
                return SymbolLookup.libraryLookup(copy, Arena.global());
            } finally {
                // Windows keeps a library that is loaded.
                if (!copy.toFile().delete()) {
                    copy.toFile().deleteOnExit();
                }
            }
        } catch (IOException cause) {
            throw new UncheckedIOException("cannot unpack " + name, cause);
        }
    }
}
