# frozen_string_literal: true

require "frit"
require "minitest/autorun"
require "pathname"
require "timeout"

class FritTest < Minitest::Test
  include Frit

  MODELS = Pathname(ENV.fetch("MODELS"))
  GREEDY = { temperature: 0, max_tokens: 12 }.freeze

  def test_errors_have_kinds
    assert_equal :not_found, fails(NotFoundError, "absent.frit") { Model.new(MODELS / "absent.frit") }.kind
    graph = Graph.new
    x = graph.input(:x, :f32, [:rows, 2])
    fails(GraphError, "matmul") { x.matmul(x) }
    fails(GraphError, "another graph") { x + Graph.new.scalar(:f32, 1) }
    error = fails(InputError, "did you mean 'threads'") { Session.new(graph, thread: 1) }
    assert(error.backtrace.any? { |line| line.start_with?(__FILE__) })
    assert_equal ["2*rows"], x.reshape([-1]).shape
    assert_equal ["rows", 2], x.reshape(x.shape).shape
  end

  def test_wrong_types_are_errors
    x = Graph.new.input(:x, :f32, [2])
    fails(InputError, "axis") { x.sum("0") }
    fails(InputError, "Object") { x.reshape([2, Object.new]) }
    fails(InputError, "Complex") { x + 1i }
    fails(InputError, "64 bits") { x + (2**63) }
    fails(InputError, "String") { Tensor.new(:u8, [1], 7) }
    cycle = [].tap { |array| array << array }
    fails(LimitError, "64") { x.reshape(cycle) }
    fails(LimitError, "64") { Tensor.of(cycle) }
  end

  def test_tensors_keep_their_types
    limits = [8, 16, 32, 64].flat_map { |n| [["i#{n}", [-(2**(n - 1)), (2**(n - 1)) - 1]], ["u#{n}", [0, (2**n) - 1]]] }
    floats = [["f16", [65_504.0]], ["bf16", [-1.5]], ["f32", [Float::INFINITY]], ["f64", [0.1]]]
    [["bool", [true, false]], *limits, *floats].each do |dtype, elements|
      tensor = Tensor.of(elements, dtype)
      assert_equal [dtype, elements], [tensor.dtype, tensor.to_a]
    end
    assert_equal "\x80\x3f".b, Tensor.of(1, :bf16).to_bytes
    fails(InputError, "256 is not") { Tensor.of([256], :u8) }
    fails(InputError, "1.5 is not") { Tensor.of([1.5], :i32) }
  end

  def test_tensors_keep_their_shapes
    { [[1, 2, 3], [4, 5, 6]] => [2, 3], [] => [0], [[], []] => [2, 0], [[[1]], [[2]]] => [2, 1, 1] }.each do |rows, shape|
      assert_equal [shape, rows], Tensor.of(rows, :i32).then { |tensor| [tensor.shape, tensor.to_a] }
    end
    assert_equal [1, 2, 3, 4], Tensor.of([[1, 2], [3, 4]]).to_numbers
    assert_empty Tensor.of(7).shape
    fails(InputError, "axis 1") { Tensor.of([[1, 2], [3]]) }
    fails(InputError, "not a list") { Tensor.of([1, [2]]) }
  end

  def test_operators_keep_their_order
    x = Graph.new.scalar(:i64, 6)
    values = [-x, ~x, x + 4, x - 4, x * x, x / 4, x % 4, 20 - x, 20 / x, x & 3, x | 3, x ^ 3, x << 1, x >> 1, x + (2**60)]
    assert_equal [-6, -7, 10, 2, 36, 1, 2, 14, 3, 2, 7, 5, 12, 3, (2**60) + 6], evaluate(values)
    assert_equal [false, true, true, false, true], evaluate([x < 6, x <= 6, x > 5, x >= 7, 5 < x])
    assert_in_delta 8, evaluate([2**Graph.new.scalar(:f32, 3)]).first
  end

  def test_records_and_options_nest
    graph = Graph.new
    graph.set_scope("pool")
    graph.output(:y, graph.input(:x, :f32, "1, 4, 1").pool(:max, [{ size: 2, stride: 2 }]))
    assert_equal ["pool"], graph.partition_by_scope(1).map(&:scope)
    copy = Graph.from_text(*graph.to_text.deconstruct)
    assert_equal [2, 4], Session.new(copy).run(x: Tensor.from_numbers(:f32, [1, 4, 1], [1, 2, 4, 3]))["y"].to_numbers
  end

  def test_text_is_unicode
    graph = Graph.new
    ["größe\0 🦀", "é".encode("ISO-8859-1"), "ü".encode("UTF-16LE")].each { graph.output(_1, graph.scalar(:f32, 1)) }
    assert_equal ["größe\0 🦀", "é", "ü"], Session.new(graph).run({}).keys.sort
    fails(InputError, "UTF-8") { graph.set_scope("\xff") }
    fails(InputError, "UTF-8") { graph.set_scope("\x81".dup.force_encoding("Shift_JIS")) }
  end

  def test_a_stream_is_the_reply_in_pieces
    Model.open(MODELS / "tiny-chat") do |model|
      text = model.chat("Hello", **GREEDY)
      stream = model.stream_chat([{ role: :user, content: "Hello" }], **GREEDY, logprobs: 2, logit_bias: { 5 => 0 })
      assert_equal text, stream.first + stream.to_a.join
      assert_nil stream.next
      assert_equal 2, stream.reply.logprobs.first.top_ids.size

      model.stream_chat("Hello", **GREEDY).tap(&:first).close
      assert_equal text, model.chat("Hello", **GREEDY)
      assert_equal "7", model.chat("Hello", **GREEDY, json_schema: { const: 7 }).strip
    end
  end

  # The timer can only fire if the call has released the GVL, and uncancelled the call takes minutes.
  def test_a_timeout_cancels
    Model.open(MODELS / "tiny-embed") do |model|
      texts = ["a cat sleeps " * 100] * 50_000
      start = Time.now
      assert_raises(Timeout::Error) { Timeout.timeout(1) { model.embed(texts, truncate: true) } }
      assert_operator Time.now - start, :<, 15
      assert_equal 1, model.embed(["a cat"]).shape.first
    end
  end

  def test_closing_spares_a_call_under_way
    model = Model.new(MODELS / "tiny-embed")
    closer = Object.new
    closer.define_singleton_method(:to_path) { model.close || "a cat" }
    assert_equal 2, model.embed([closer, "a dog"]).shape.first
    model.close
    assert_predicate model, :closed?
    fails(ClosedError, "this Model is closed") { model.tasks }
    assert_predicate Graph.open(&:itself), :closed?
  end

  def test_threads_share_a_model_while_garbage_is_collected
    Model.open(MODELS / "tiny-chat") do |model|
      threads = Array.new(4) { Thread.new { model.stream_chat("Hello", **GREEDY).to_a.join } }
      threads.each { |thread| GC.compact until thread.join(0.01) }
      assert_equal [model.chat("Hello", **GREEDY)] * 4, threads.map(&:value)
    end
  end

  private

  def fails(type, part, &) = assert_raises(type, &).tap { |error| assert_includes error.message, part }

  def evaluate(values)
    graph = values.first.graph
    names = values.map { |value| value.object_id.to_s.tap { |name| graph.output(name, value) } }
    Session.new(graph).run({}).values_at(*names).flat_map(&:to_a)
  end
end
