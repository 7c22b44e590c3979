import frit.*;
import java.nio.file.Path;
import java.util.*;
import java.util.concurrent.*;
import java.util.stream.*;

/// `Tests MODELS` ends with an exception at the first thing that is wrong.
class Tests {
    static Path models;

    public static void main(String[] args) throws Exception {
        models = Path.of(args[0]);
        errorsHaveKinds();
        tensorsKeepTheirTypes();
        textIsUnicode();
        aStreamIsTheReplyInPieces();
        anInterruptCancels();
        closingSparesACallUnderWay();
        threadsShareAModelWhileGarbageIsCollected();
        System.out.println("java: the tests pass");
    }

    static void errorsHaveKinds() {
        fails(ErrorKind.NOT_FOUND, "absent.frit", () -> new Model(models.resolve("absent.frit")));
        var graph = new Graph();
        var x = graph.input("x", "f32", List.of("rows", 2));
        fails(ErrorKind.GRAPH, "matmul", () -> x.matmul(x));
        fails(ErrorKind.INPUT, "f33", () -> x.cast("f33"));
        fails(ErrorKind.INPUT, "java.lang.Object", () -> x.reshape(List.of(new Object())));
        var loop = new ArrayList<Object>();
        loop.add(loop);
        fails(ErrorKind.LIMIT, "64", () -> x.reshape(loop));
        same(List.of("2*rows"), x.reshape(List.of(-1)).shape());
        same(List.of("rows", "2"), x.reshape(x.shape()).shape());
    }

    static void tensorsKeepTheirTypes() {
        same(Long.MAX_VALUE, Tensor.of(new long[] {Long.MAX_VALUE}).toLongs()[0]);
        same((short) -7, Tensor.of(new short[] {-7}).toShorts()[0]);
        same(List.of(-7.0), Tensor.of(new byte[] {-7}).toNumbers());
        same("[true, false]", Arrays.toString(Tensor.of(new boolean[] {true, false}).toBooleans()));
        same(-7, Tensor.of(new int[] {1, -7}).toInts()[1]);
        same(0.1, Tensor.of(new double[] {0.1}).toDoubles()[0]);
        same(0.1f, Tensor.of(new float[] {0.1f}).toFloats()[0]);
        same(0, Tensor.of(new float[0], 0, 3).toFloats().length);
        same(List.of(1.0), new Tensor("bf16", List.of(), new byte[] {(byte) 0x80, 0x3f}).toNumbers());
        fails(ErrorKind.INPUT, "i32", () -> Tensor.of(new int[2]).toFloats());
        fails(ErrorKind.INPUT, "data", () -> Tensor.of(new float[3], 2, 2));
    }

    static void textIsUnicode() {
        var name = "größe\0 🦀";
        var graph = new Graph();
        graph.output(name, graph.scalar("i64", 2).add(1L << 60));
        same((1L << 60) + 2, new Session(graph).run(Map.of()).get(name).toLongs()[0]);
        fails(ErrorKind.INPUT, "surrogate", () -> graph.setScope("\ud83e"));
    }

    static void aStreamIsTheReplyInPieces() {
        try (var model = new Model(models.resolve("tiny-chat"))) {
            var options = new ChatOptions().temperature(0).maxTokens(12).logprobs(2);
            var stream = model.streamChat(List.of(new Message().content("Hello")), options);
            same(model.chat("Hello", options), stream.stream().collect(Collectors.joining()));
            same(Optional.empty(), stream.next());
            same(2, stream.reply().logprobs().getFirst().topIds().size());

            try (var left = model.streamChat("Hello", options)) {
                same(true, stream.reply().text().startsWith(left.iterator().next()));
            }
            same(stream.reply().text(), model.chat("Hello", options));
            same("7", model.chat("Hello", options.jsonSchema(Map.of("const", 7))).strip());
        }
    }

    static void anInterruptCancels() throws Exception {
        try (var model = new Model(models.resolve("tiny-embed"))) {
            var work = new FutureTask<>(() -> {
                fails(ErrorKind.CANCELLED, "", () -> model.embed(Collections.nCopies(500_000, "a cat sleeps")));
                return Thread.interrupted();
            });
            var thread = awaitCall(Thread.ofPlatform().start(work));
            while (isIn(thread, "writeAll")) {
                Thread.sleep(1);
            }
            Thread.sleep(50);
            thread.interrupt();
            same(true, work.get());
            same(1L, model.embed(List.of("a cat")).shape().getFirst());
        }
    }

    static void closingSparesACallUnderWay() throws Exception {
        var model = new Model(models.resolve("tiny-embed"));
        var work = new FutureTask<>(() -> model.embed(Collections.nCopies(2000, "a cat sleeps")));
        awaitCall(Thread.ofPlatform().start(work));
        model.close();
        model.close();
        same(2000L, work.get().shape().getFirst());
        same("this Model is closed", thrown(IllegalStateException.class, model::tasks).getMessage());
    }

    static void threadsShareAModelWhileGarbageIsCollected() throws Exception {
        try (var model = new Model(models.resolve("tiny-chat")); var pool = Executors.newVirtualThreadPerTaskExecutor()) {
            var options = new ChatOptions().temperature(0).maxTokens(12);
            var replies = Stream.generate(() -> pool.submit(() -> model.streamChat("Hello", options).reply()));
            for (var reply : replies.limit(4).toList()) {
                while (!reply.isDone()) {
                    System.gc();
                    Thread.sleep(5);
                }
                same(model.chat("Hello", options), reply.get().text());
            }
        }
    }

    /// Waits until a call has taken its share of the model, and has gone on to the list after it.
    static Thread awaitCall(Thread thread) throws InterruptedException {
        while (thread.isAlive() && !isIn(thread, "writeText")) {
            Thread.sleep(1);
        }
        return thread;
    }

    static boolean isIn(Thread thread, String method) {
        return Arrays.stream(thread.getStackTrace()).anyMatch(frame -> frame.getMethodName().equals(method));
    }

    static void same(Object expected, Object found) {
        if (!expected.equals(found)) {
            throw new AssertionError("expected " + expected + ", but found " + found);
        }
    }

    static void fails(ErrorKind kind, String part, Runnable work) {
        var error = thrown(FritException.class, work);
        if (error.kind() != kind || !error.getMessage().contains(part)) {
            throw new AssertionError("expected " + kind + " with '" + part + "', but found " + error.kind(), error);
        }
    }

    static <T extends RuntimeException> T thrown(Class<T> type, Runnable work) {
        try {
            work.run();
        } catch (RuntimeException error) {
            return type.cast(error);
        }
        throw new AssertionError("nothing was thrown");
    }
}
