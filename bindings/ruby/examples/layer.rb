require "frit"

# What the examples share: y = tanh(x.linear(weight) + 0.5), and numbers for it.
module Layer
  X = Frit::Tensor.of([[1, 2], [3, -4]])
  W = Frit::Tensor.of([[0.1, 0.2], [-0.3, 0.4], [0.5, -0.6]])

  def self.in(graph)
    x = graph.input(:x, :f32, [:rows, 2])
    weight = graph.param(:weight, :f32, [3, 2])
    [x, (x.linear(weight) + 0.5).tanh]
  end

  def self.show(label, numbers) = puts("#{label}: #{numbers.map { |number| format("%.4f", number) }.join(" ")}")
end
