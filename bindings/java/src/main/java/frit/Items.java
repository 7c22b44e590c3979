package frit;

import static java.lang.foreign.ValueLayout.JAVA_BYTE;
import static java.lang.foreign.ValueLayout.JAVA_LONG;
import static java.nio.charset.StandardCharsets.UTF_8;

import java.lang.foreign.Arena;
import java.lang.foreign.MemorySegment;
import java.nio.CharBuffer;
import java.nio.charset.CharacterCodingException;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.function.Function;

/// Calls methods, and turns Java's values into items and back.
final class Items {
    private static final int MAX_DEPTH = 64;

    private Items() {}

    static Object call(String method, Object... arguments) {
        return invoke(method, arguments, null);
    }

    static Object callInterruptibly(String method, Object... arguments) {
        return new Interruption().during(cancel -> invoke(method, arguments, cancel));
    }

    private static Object invoke(String method, Object[] arguments, Handle cancel) {
        long token = 0, result = 0;
        try (var arena = Arena.ofConfined()) {
            token = write(cancel, 0);
            var name = arena.allocateFrom(method);
            var items = arena.allocateFrom(JAVA_LONG, writeAll(arguments, 0));
            result = (long) Abi.CALL.invokeExact(name, items, (long) arguments.length, token);
            return read(result);
        } catch (Throwable cause) {
            throw Abi.unchecked(cause);
        } finally {
            Abi.free(result);
            Abi.free(token);
        }
    }

    private static long write(Object value, int depth) throws Throwable {
        return switch (value) {
            case null -> 0;
            case Handle handle -> handle.share();
            case NativeObject object -> object.handle.share();
            case Boolean truth -> (long) Abi.ITEM_BOOL.invokeExact(truth ? 1 : 0);
            case Number number when isWhole(number) -> (long) Abi.ITEM_INT.invokeExact(number.longValue());
            case Number number -> (long) Abi.ITEM_FLOAT.invokeExact(number.doubleValue());
            case CharSequence text -> writeText(text);
            case Path path -> writeText(path.toFile().getPath());
            case byte[] bytes -> write(MemorySegment.ofArray(bytes), depth);
            case MemorySegment bytes -> (long) Abi.ITEM_BYTES.invokeExact(bytes, bytes.byteSize(), 0L, 0L);
            case Options options -> write(options.fields, depth);
            case List<?> list -> {
                var items = writeAll(list.toArray(), depth + 1);
                yield (long) Abi.ITEM_LIST.invokeExact(MemorySegment.ofArray(items), (long) items.length);
            }
            case Map<?, ?> map -> {
                var pairs = new ArrayList<>();
                map.forEach((name, entry) -> Collections.addAll(pairs, name, entry));
                var items = writeAll(pairs.toArray(), depth + 1);
                yield (long) Abi.ITEM_MAP.invokeExact(MemorySegment.ofArray(items), items.length / 2L);
            }
            default -> throw new FritException(ErrorKind.INPUT, "frit takes no " + value.getClass().getTypeName());
        };
    }

    private static boolean isWhole(Number number) {
        return number instanceof Long || number instanceof Integer || number instanceof Short || number instanceof Byte;
    }

    private static long writeText(CharSequence text) throws Throwable {
        try {
            var bytes = MemorySegment.ofBuffer(UTF_8.newEncoder().encode(CharBuffer.wrap(text)));
            return (long) Abi.ITEM_TEXT.invokeExact(bytes, bytes.byteSize());
        } catch (CharacterCodingException _) {
            throw new FritException(ErrorKind.INPUT, "a text holds half of a surrogate pair");
        }
    }

    private static long[] writeAll(Object[] values, int depth) throws Throwable {
        if (depth > MAX_DEPTH) {
            throw new FritException(ErrorKind.LIMIT, "lists and maps nest more than " + MAX_DEPTH + " deep");
        }
        var items = new long[values.length];
        try {
            for (int index = 0; index < items.length; index++) {
                items[index] = write(values[index], depth);
            }
            return items;
        } catch (Throwable cause) {
            Arrays.stream(items).forEach(Abi::free);
            throw cause;
        }
    }

    private static Object read(long item) throws Throwable {
        return switch ((int) Abi.TAG.invokeExact(item)) {
            case Abi.NONE -> null;
            case Abi.BOOL -> (long) Abi.TO_INT.invokeExact(item) != 0;
            case Abi.INT -> (long) Abi.TO_INT.invokeExact(item);
            case Abi.FLOAT -> (double) Abi.TO_FLOAT.invokeExact(item);
            case Abi.TEXT -> readText(item);
            case Abi.BYTES -> Abi.data(item).toArray(JAVA_BYTE);
            case Abi.LIST -> {
                var list = new ArrayList<>();
                for (long index = 0, size = (long) Abi.SIZE.invokeExact(item); index < size; index++) {
                    list.add(read((long) Abi.AT.invokeExact(item, index)));
                }
                yield list;
            }
            case Abi.MAP -> {
                var map = new LinkedHashMap<String, Object>();
                for (long index = 0, size = (long) Abi.SIZE.invokeExact(item); index < size; index++) {
                    var name = readText((long) Abi.NAME_AT.invokeExact(item, index));
                    map.put(name, read((long) Abi.AT.invokeExact(item, index)));
                }
                yield map;
            }
            case Abi.OBJECT -> new Handle(Abi.share(item), readText(item));
            default -> {
                var kind = ErrorKind.values()[(int) (long) Abi.TO_INT.invokeExact(item) - 1];
                throw new FritException(kind, readText(item));
            }
        };
    }

    private static String readText(long item) throws Throwable {
        return new String(Abi.data(item).toArray(JAVA_BYTE), UTF_8);
    }

    static <T> List<T> list(Object list, Function<Object, T> typed) {
        return ((List<?>) list).stream().map(typed).toList();
    }

    static <T> Map<String, T> map(Object map, Function<Object, T> typed) {
        var entries = new LinkedHashMap<String, T>();
        ((Map<?, ?>) map).forEach((name, value) -> entries.put((String) name, typed.apply(value)));
        return Collections.unmodifiableMap(entries);
    }

    static <T> Optional<T> optional(Object value, Function<Object, T> typed) {
        return Optional.ofNullable(value).map(typed);
    }
}
