using Frit, Test

const CHAT, EMBED = joinpath.(ENV["MODELS"], ("tiny-chat", "tiny-embed"))
const GREEDY = (temperature=0, max_tokens=12)

"What `f` makes of these arrays as the inputs of a graph."
function through_graph(f, arrays...)
    graph, inputs = Graph(), ["x$i" => Tensor(array) for (i, array) in enumerate(arrays)]
    results = f((Frit.input(graph, name, Frit.dtype(x), size(x)) for (name, x) in inputs)...)
    foreach(((i, value),) -> Frit.output(graph, "y$i", value), enumerate(results))
    outputs = Frit.run(Session(graph), Dict(inputs))
    return Any[Array(outputs["y$i"]) for i in eachindex(results)]
end

@testset "Frit" begin
    @testset "errors have kinds" begin
        @test_throws r"\(NotFound\).*absent.frit" Model(joinpath(CHAT, "absent.frit"))
        graph = Graph()
        x = Frit.input(graph, "x", "f32", ("rows", 2))
        @test_throws r"\(Graph\).*matmul" x * x
        @test_throws r"\(Graph\).*another graph" x + Frit.scalar(Graph(), "f32", 1)
        @test_throws r"\(Input\).*f33" Frit.cast(x, "f33")
        @test_throws r"\(Input\).*Char" Frit.reshape(x, (2, 'a'))
        @test_throws r"\(Input\).*Int64" x .+ typemax(UInt64)
        @test_throws r"\(Input\).*String" Trainer(graph, (; weight="text"))
        @test_throws r"\(Limit\).*64" Frit.reshape(x, (cycle = []; push!(cycle, cycle)))
        @test_throws MethodError Session(graph; thread=1)
        @test_throws MethodError Frit.sum(x, "0")
        @test size(Frit.reshape(x, [-1])) == ("2*rows",)
        @test size(Frit.reshape(x, size(x))) == ("rows", 2)
    end

    @testset "tensors keep their types" begin
        for T in (Bool, Int8, Int16, Int32, Int64, UInt8, UInt16, UInt32, UInt64, Float16, Float32, Float64)
            @test Array(Tensor([typemin(T), typemax(T)]))::Vector{T} == [typemin(T), typemax(T)]
        end
        @test Array(Tensor("bf16", (), [0x80, 0x3f])) == fill(1)
        @test size(Array(Tensor(zeros(Float32, 0, 3)))) == (0, 3)
        @test Frit.to_numbers(Tensor([1, 2] .> 1)) == [0, 1]
        @test_throws r"\(Input\).*Complex" Tensor([1im])
    end

    @testset "nothing is transposed" begin
        A, cube = Float32[1 2 3; 4 5 6], reshape(Float32.(1:24), 2, 3, 4)
        @test Frit.shape(Tensor(A)) == [2, 3]
        @test Frit.to_numbers(Tensor(A)) == 1:6
        @test Frit.to_numbers(Tensor(A')) == [1, 4, 2, 5, 3, 6]
        @test Array(Frit.from_numbers(Tensor, "f32", (2, 3), 1:6)) == A
        @test Array(Tensor(cube)) == cube
        @test through_graph(x -> [Frit.slice(x, 1, 2, 1), Frit.sum(x, 0)], cube) == [cube[:, 3:3, :], sum(cube; dims=1)]
    end

    # With square matrices, no size would give away a wrong axis.
    @testset "Base's functions mean what they do for arrays" begin
        floats(a, b, v) = Any[
            a * b, a' * b, a * v, v' * a, a .* b, a .+ v, v .- a, a ./ v', a + b, a - b, -a, 2a, a / 2, 1 ./ a, a .^ 2,
            2 .^ a, max.(a, b), min.(a, 2), a .< 3, 3 .<= a, a .== 2, a .!= 2, round.(a / 2), tanh.(a), sum(a; dims=1),
            sum(a; dims=2), prod(a; dims=(1, 2)), minimum(a; dims=1), maximum(a; dims=2), cumsum(a; dims=2),
        ]
        integers(n) = Any[n .÷ 2, n .% 2, 20 .- n, n .& 3, n .| 3, n .⊻ 3, .~n, abs.(n), n .+ 2^60]
        for (f, arrays) in (floats => (Float32[1 2; 3 5], Float32[0 1; -2 7], Float32[10, 20]), integers => ([-7, 6],))
            for (found, expected) in zip(through_graph(f, arrays...), f(arrays...))
                @test size(found) == size(expected)
                @test eltype(expected) <: Integer ? found == expected : found ≈ expected
            end
        end
        @test through_graph(a -> [sum(a)], [1 2; 3 4]) == [fill(10)]
        @test_throws "counts from 1" through_graph(a -> sum(a; dims=0), [1])
        @test_throws "needs floats" through_graph(a -> a ./ 2, [1])
    end

    @testset "records and options nest" begin
        graph = Graph()
        Frit.set_scope(graph, "pool")
        Frit.output(graph, "y", Frit.pool(Frit.input(graph, "x", "f32", "1, 4, 1"), "max", [Window(size=2, stride=2)]))
        @test only(Frit.partition_by_scope(graph, 1)).scope == "pool"
        session = Session(Frit.from_text(Graph, Frit.to_text(graph).text))
        @test Frit.to_numbers(Frit.run(session, (; x=reshape(Float32[1, 2, 4, 3], 1, 4, 1)))["y"]) == [2, 4]
    end

    @testset "text is Unicode" begin
        name, graph = "größe\0 🦀", Graph()
        Frit.output(graph, name, Frit.scalar(graph, "f32", 1))
        @test only(keys(Frit.run(Session(graph), (;)))) == name
        @test_throws r"\(Input\).*UTF-8" Frit.set_scope(graph, "\xff")
    end

    @testset "a stream is the reply in pieces" begin
        model = Model(CHAT)
        text = Frit.chat(model, "Hello"; GREEDY...)
        stream = Frit.stream_chat(model, [Message(content="Hello")]; GREEDY..., logprobs=2, logit_bias=Dict(5 => 0))
        @test first(stream) * join(stream) == text
        @test collect(stream)::Vector{String} == []
        @test length(Frit.reply(stream).logprobs[1].top_ids) == 2

        left = Frit.stream_chat(model, "Hello"; GREEDY...)
        @test startswith(text, first(left))
        close(left)
        @test Frit.chat(model, "Hello"; GREEDY...) == text
        @test strip(Frit.chat(model, "Hello"; GREEDY..., json_schema=Dict("const" => 7))) == "7"
    end

    # Uncancelled, this call and that of the next test take minutes.
    @testset "a slow call can be ended, and holds up no collection" begin
        model = Model(EMBED)
        texts, cancel = fill("a cat sleeps "^100, 50_000), Cancel()
        task = @async Frit.embed(model, texts; cancel, truncate=true)
        sleep(1)
        GC.gc()
        @test !istaskdone(task)
        Frit.cancel(cancel)
        @test_throws "(Cancelled)" fetch(task)

        @test size(Frit.embed(model, ["a cat"]), 1) == 1
    end

    @testset "Ctrl-C cancels" begin
        script = """
        using Frit
        Base.exit_on_sigint(false)
        model, cancel = Model(ARGS[1]), Cancel()
        embed(count) = Frit.embed(model, fill("a cat sleeps "^100, count); cancel, truncate=true)
        embed(1)
        try
            println("ready")
            embed(50_000)
        catch error
            print(error, " ", Frit.is_cancelled(cancel))
        end
        """
        child = open(`$(Base.julia_cmd()) --threads=1,1 --eval $script $EMBED`)
        @test readline(child) == "ready"
        sleep(1)
        kill(child, Base.SIGINT)
        @test timedwait(() -> process_exited(child), 30) == :ok
        kill(child, Base.SIGKILL)
        @test read(child, String) == "InterruptException() true"
    end

    @testset "closing frees once, and spares copies" begin
        model = Model(EMBED)
        twin = deepcopy(model)
        close(model)
        close(model)
        @test_throws ArgumentError("this Model is closed") Frit.tasks(model)
        @test repr(model) == "Model(closed)"
        GC.gc()
        @test size(Frit.embed(twin, ["a cat"]), 1) == 1
        @test !isopen(open(identity, Graph))
    end

    @testset "threads share a model" begin
        model = Model(CHAT)
        tasks = [Threads.@spawn join(Frit.stream_chat(model, "Hello"; GREEDY...)) for _ in 1:4]
        GC.gc()
        @test fetch.(tasks) == fill(Frit.chat(model, "Hello"; GREEDY...), 4)
    end
end
