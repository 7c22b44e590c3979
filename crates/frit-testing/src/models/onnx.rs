//! ONNX files, written field by field.

use frit_ir::{DType, Tensor};

/// A protocol buffer.
#[derive(Clone, Default)]
pub struct Message(pub Vec<u8>);

impl AsRef<[u8]> for Message {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Message {
    fn varint(mut self, mut number: u64) -> Self {
        while number > 127 {
            self.0.push(number as u8 | 128);
            number >>= 7;
        }
        self.0.push(number as u8);
        self
    }

    /// With one more field of an integer.
    pub fn number(self, field: u64, number: i64) -> Self {
        self.varint(field << 3).varint(number as u64)
    }

    /// With one more field of text, bytes or a message.
    pub fn part(self, field: u64, bytes: impl AsRef<[u8]>) -> Self {
        let mut message = self.varint(field << 3 | 2).varint(bytes.as_ref().len() as u64);
        message.0.extend(bytes.as_ref());
        message
    }

    /// With a field for each word, of which `_` is the empty name.
    fn words(self, field: u64, words: &str) -> Self {
        words.split_whitespace().fold(self, |message, word| message.part(field, word.trim_matches('_')))
    }
}

fn message() -> Message {
    Message::default()
}

fn code(dtype: DType) -> i64 {
    let codes = [(DType::F32, 1), (DType::I32, 6), (DType::I64, 7), (DType::Bool, 9)];
    codes.into_iter().find(|(it, _)| *it == dtype).expect("a type that tests use").1
}

/// A tensor of the ONNX type `code` that has no data yet.
pub fn blank_tensor(name: &str, code: i64, shape: &[usize]) -> Message {
    shape.iter().fold(message().part(8, name).number(2, code), |tensor, &size| tensor.number(1, size as i64))
}

/// A graph, or the body of a function. Attributes go to the last node.
#[derive(Clone, Default)]
pub struct Onnx {
    fields: Message,
    nodes: Vec<Message>,
    functions: Vec<Message>,
}

impl Onnx {
    /// A graph with nothing in it.
    pub fn new() -> Self {
        Self::default()
    }

    /// Declares an input, whose axes are numbers and names between spaces.
    pub fn input(self, name: &str, dtype: DType, axes: &str) -> Self {
        let axis = |word: &str| word.parse().map_or_else(|_| message().part(2, word), |size| message().number(1, size));
        let shape = axes.split_whitespace().fold(message(), |shape, word| shape.part(1, axis(word)));
        self.declare(name, message().number(1, code(dtype)).part(2, shape))
    }

    /// Declares inputs of `f32` with no shape, which is also enough for those of a nested graph.
    pub fn open_inputs(self, names: &str) -> Self {
        names.split(' ').fold(self, |graph, name| graph.declare(name, message().number(1, 1)))
    }

    fn declare(self, name: &str, ty: Message) -> Self {
        self.field(11, message().part(1, name).part(2, message().part(1, ty)))
    }

    /// With one more field of the graph.
    pub fn field(self, field: u64, part: Message) -> Self {
        Self { fields: self.fields.part(field, part), ..self }
    }

    /// Adds an initializer.
    pub fn weight(self, name: &str, value: Tensor) -> Self {
        self.field(5, blank_tensor(name, code(value.dtype()), value.shape()).part(9, value.bytes()))
    }

    /// Adds an initializer of `i64`s.
    pub fn list(self, name: &str, values: &[i64]) -> Self {
        self.weight(name, Tensor::vector(values.to_vec()))
    }

    /// Adds an initializer of `len` floats that lie in another file.
    pub fn external(self, name: &str, len: usize, location: &str, offset: usize) -> Self {
        let place = [("location", location.into()), ("offset", offset.to_string()), ("length", (4 * len).to_string())];
        let pairs = place.map(|(key, value): (&str, String)| message().part(1, key).part(2, value));
        self.field(5, pairs.iter().fold(blank_tensor(name, 1, &[len]).number(14, 1), |it, pair| it.part(13, pair)))
    }

    /// Adds nodes, written as `y z = Op a b; w = domain.Op y`.
    pub fn nodes(mut self, text: &str) -> Self {
        for (outputs, call) in text.split("; ").map(|line| line.split_once(" = ").expect("an assignment")) {
            let (op, inputs) = call.split_once(' ').unwrap_or((call, ""));
            let (domain, op) = op.rsplit_once('.').unwrap_or(("", op));
            self.nodes.push(message().words(1, inputs).words(2, outputs).part(4, op).part(7, domain));
        }
        self
    }

    fn attribute(mut self, name: &str, kind: i64, value: Message) -> Self {
        let node = self.nodes.pop().expect("a node");
        self.nodes.push(node.part(5, value.part(1, name).number(20, kind)));
        self
    }

    /// An attribute that is an integer.
    pub fn int(self, name: &str, value: i64) -> Self {
        self.attribute(name, 2, message().number(3, value))
    }

    /// An attribute that is a list of integers.
    pub fn ints(self, name: &str, values: &[i64]) -> Self {
        self.attribute(name, 7, values.iter().fold(message(), |list, &value| list.number(8, value)))
    }

    /// An attribute that is a string.
    pub fn text(self, name: &str, value: &str) -> Self {
        self.attribute(name, 3, message().part(4, value))
    }

    /// An attribute that is a graph.
    pub fn graph(self, name: &str, graph: Self) -> Self {
        self.attribute(name, 5, message().part(6, graph.message()))
    }

    /// An attribute whose value is the attribute `given` of the call.
    pub fn passed(self, name: &str, given: &str) -> Self {
        self.attribute(name, 2, message().part(21, given))
    }

    /// Names the graph's outputs.
    pub fn outputs(self, names: &str) -> Self {
        names.split(' ').fold(self, |graph, name| graph.field(12, message().part(1, name)))
    }

    /// Defines `local.{name}` as the nodes of `body`, from `x` to `y`.
    pub fn function(mut self, name: &str, body: Self) -> Self {
        let head = message().part(1, name).part(10, "local").part(4, "x").part(5, "y");
        self.functions.push(body.nodes.iter().fold(head, |function, node| function.part(7, node)));
        self
    }

    fn message(&self) -> Message {
        self.nodes.iter().fold(self.fields.clone(), |graph, node| graph.part(1, node))
    }

    /// The file of a model with this graph.
    pub fn to_bytes(&self, opset: i64) -> Vec<u8> {
        let opsets = [message().number(2, opset), message().part(1, "local").number(2, 1)];
        let model = opsets.iter().fold(message().number(1, 10).part(7, self.message()), |it, opset| it.part(8, opset));
        self.functions.iter().fold(model, |model, function| model.part(25, function)).0
    }

    /// Small models that between them have shape arithmetic, windows, control flow, a function and a sequence.
    pub fn samples() -> [Vec<u8>; 3] {
        let floats = |shape: &[usize]| crate::Noise::new(0).floats(shape);
        let shapes = Self::new()
            .input("x", DType::F32, "n 4")
            .list("one", &[1])
            .list("rest", &[-1])
            .list("pads", &[0, 1, 0, -1]);
        let shapes = shapes.nodes("s = Shape x; w = Gather s one; t = Concat rest w").int("axis", 0);
        let shapes = shapes.nodes("a = Reshape x t; b = Pad a pads").text("mode", "reflect");
        let shapes =
            shapes.nodes("c = Slice b rest one one rest; d = Tile c s; e f = Split d; g = Unique e; h = NonZero f");
        let shapes =
            shapes.nodes("q = SplitToSequence x").int("axis", 1).nodes("r = ConcatFromSequence q").int("axis", 0);

        let layers = Self::new().input("x", DType::F32, "n 2 h 5").weight("w", floats(&[2, 1, 2, 2]));
        let layers = layers.nodes("a = Conv x w").int("group", 2).ints("pads", &[1, 0, 1, 1]).ints("strides", &[2, 1]);
        let layers = layers.nodes("b = MaxPool a").ints("kernel_shape", &[2, 2]).nodes("c = Transpose b");
        let layers = layers.ints("perm", &[0, 1, 3, 2]).nodes("d = MatMul b c; e = Softmax d; f = ReduceMean e");

        let body = Self::new().open_inputs("i go a").nodes("b = local.Twice a").int("along", 0).outputs("go b x");
        let control =
            Self::new().input("x", DType::F32, "n").input("c", DType::Bool, "").weight("m", Tensor::scalar(2i64));
        let control = control.function("Twice", Self::new().nodes("y = Concat x x").passed("axis", "along"));
        let control = control.nodes("p q = Loop m c x").graph("body", body).nodes("y = If c");
        let control = control.graph("then_branch", Self::new().nodes("z = Neg p").outputs("z"));
        let control = control.graph("else_branch", Self::new().outputs("x"));
        [shapes.outputs("g h r"), layers.outputs("f"), control.outputs("y q")].map(|model| model.to_bytes(18))
    }
}
