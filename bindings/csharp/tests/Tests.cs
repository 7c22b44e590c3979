// `Tests MODELS` ends with an exception at the first thing that is wrong.
using System.Text.Json.Nodes;

var (chatModel, embedModel) = (Path.Join(args[0], "tiny-chat"), Path.Join(args[0], "tiny-embed"));
var greedy = new ChatOptions { Temperature = 0, MaxTokens = 12 };

ErrorsHaveKinds();
TensorsKeepTheirTypes();
OperatorsKeepTheirOrder();
TextIsUnicode();
await AStreamIsTheReplyInPieces();
await ATokenCancels();
await DisposingSparesACallUnderWay();
ThreadsShareAModelWhileGarbageIsCollected();
Console.WriteLine("csharp: the tests pass");

void ErrorsHaveKinds()
{
    Fails(ErrorKind.NotFound, "absent.frit", () => new Model(Path.Join(args[0], "absent.frit")));
    var graph = new Graph();
    var x = graph.Input("x", "f32", ["rows", 2]);
    Fails(ErrorKind.Graph, "matmul", () => x.Matmul(x));
    Fails(ErrorKind.Graph, "another graph", () => x + new Graph().Scalar("f32", 1));
    Fails(ErrorKind.Input, "f33", () => x.Cast("f33"));
    Fails(ErrorKind.Input, "missing", () => x.Linear(null!));
    Fails(ErrorKind.Input, "missing", () => x.Add(default));
    Fails(ErrorKind.Input, "threads", () => new Session(graph, new() { Threads = -1 }));
    Fails(ErrorKind.Input, "twice", () => graph.Renamed([new("x", "a"), new("x", "b")]));
    Same<Dim>(["2*rows"], x.Reshape([-1]).Shape);
    Same<Dim>(["rows", 2], x.Reshape(x.Shape).Shape);
}

void TensorsKeepTheirTypes()
{
    static void Keeps<T>(string dtype, params T[] elements) where T : unmanaged
    {
        using var tensor = Tensor.Of<T>(elements);
        Equal(dtype, tensor.Dtype);
        Same(elements, tensor.ToArray<T>());
    }
    Keeps("bool", true, false);
    Keeps("i8", sbyte.MinValue);
    Keeps("i16", short.MinValue);
    Keeps("i32", int.MinValue);
    Keeps("i64", long.MaxValue);
    Keeps("u8", byte.MaxValue);
    Keeps("u16", ushort.MaxValue);
    Keeps("u32", uint.MaxValue);
    Keeps("u64", ulong.MaxValue);
    Keeps("f16", Half.MaxValue);
    Keeps("f32", 0.1f, float.NaN);
    Keeps("f64", 0.1);
    Keeps<float>("f32");
    Same([0, 3], Tensor.Of<float>([], [0, 3]).Shape);
    Same([1.0], new Tensor("bf16", [], [0x80, 0x3f]).ToNumbers());
    Fails(ErrorKind.Input, "i32", () => Tensor.Of([1]).ToArray<float>());
    Fails(ErrorKind.Input, "Decimal", () => Tensor.Of([1m]));
    Fails(ErrorKind.Input, "data", () => Tensor.Of([1, 2, 3], [2, 2]));
}

void OperatorsKeepTheirOrder()
{
    var x = new Graph().Scalar("i32", 6);
    Value[] values = [-x, ~x, x + 4, x - 4, x * x, x / 4, x % 4, 20 + x, 20 - x, 20 * x, 20 / x, 20 % x];
    Same([-6, -7, 10, 2, 36, 1, 2, 26, 14, 120, 3, 2], values.Select(value => Evaluate(value).ToNumbers()[0]));
    values = [x & 3, x | 3, x ^ 3, x << 1, x >> 1, x < 6, x <= 6, x > 5, x >= 7];
    Same([2, 7, 5, 12, 3, 0, 1, 1, 0], values.Select(value => Evaluate(value).ToNumbers()[0]));
    Same([(1L << 60) + 2], Evaluate(new Graph().Scalar("i64", 2) + (1L << 60)).ToArray<long>());
}

void TextIsUnicode()
{
    var (name, graph) = ("größe\0 🦀", new Graph());
    graph.Output(name, graph.Scalar("f32", 1));
    Same([name], new Session(graph).Run([]).Keys);
    Fails(ErrorKind.Input, "surrogate", () => graph.Input("\ud83e", "f32", []));
}

async Task AStreamIsTheReplyInPieces()
{
    using var model = new Model(chatModel);
    var text = model.Chat("Hello", greedy);
    using var stream = model.StreamChat([new() { Content = "Hello" }], greedy with { Logprobs = 2 });
    Equal(text, stream.First() + string.Concat(await stream.ReadAllAsync().ToListAsync()));
    Equal(null, stream.Next());
    Equal(2, stream.Reply().Logprobs[0].TopIds.Count);

    using (var left = model.StreamChat("Hello", greedy))
    {
        Equal(true, text.StartsWith(left.First(), StringComparison.Ordinal));
    }
    Equal(text, model.Chat("Hello", greedy));
    Equal("7", model.Chat("Hello", greedy with { JsonSchema = new JsonObject { ["const"] = 7 } }).Trim());
}

async Task ATokenCancels()
{
    using var model = new Model(embedModel);
    using var source = new CancellationTokenSource();
    // The delay starts once the texts have been read, so that it ends during the native call.
    var texts = Texts(200_000, () => source.CancelAfter(100));
    var work = Task.Run(() => model.Embed(texts, cancellation: source.Token));
    await Task.WhenAny(work);
    Equal(source.Token, Thrown<OperationCanceledException>(work.GetAwaiter().GetResult).CancellationToken);
    Thrown<OperationCanceledException>(() => model.Tokenize("a", source.Token));
    Equal(1, model.Embed(["a cat"]).Shape[0]);
}

async Task DisposingSparesACallUnderWay()
{
    var model = new Model(embedModel);
    Equal(300, (await Task.Run(() => model.Embed(Texts(300, model.Dispose)))).Shape[0]);
    model.Dispose();
    Equal("Frit.Model", Thrown<ObjectDisposedException>(() => model.Tasks).ObjectName);
}

void ThreadsShareAModelWhileGarbageIsCollected()
{
    using var model = new Model(chatModel);
    var text = model.Chat("Hello", greedy);
    var replies = Enumerable.Range(0, 4).Select(_ => Task.Run(() => model.StreamChat("Hello", greedy).Reply())).ToArray();
    while (!Task.WaitAll(replies, 5))
    {
        GC.Collect();
        GC.WaitForPendingFinalizers();
    }
    Same([text, text, text, text], replies.Select(reply => reply.Result.Text));
}

static IEnumerable<string> Texts(int count, Action afterLast)
{
    for (var index = 0; index < count; index++)
    {
        yield return "a cat sleeps";
    }
    afterLast();
}

static Tensor Evaluate(Value value)
{
    var name = Guid.NewGuid().ToString();
    value.Graph.Output(name, value);
    using var session = new Session(value.Graph);
    return session.Run([])[name];
}

static void Equal<T>(T expected, T found) => Same([expected], [found]);

static void Same<T>(IEnumerable<T> expected, IEnumerable<T> found)
{
    if (!expected.SequenceEqual(found))
    {
        throw new Exception($"expected {string.Join(", ", expected)}, but found {string.Join(", ", found)}");
    }
}

static void Fails(ErrorKind kind, string part, Func<object> work)
{
    var error = Thrown<FritException>(work);
    if (error.Kind != kind || !error.Message.Contains(part))
    {
        throw new Exception($"expected {kind} with '{part}', but found {error.Kind}", error);
    }
}

static T Thrown<T>(Func<object> work) where T : Exception
{
    try
    {
        work();
    }
    catch (T error)
    {
        return error;
    }
    throw new Exception("nothing was thrown");
}
