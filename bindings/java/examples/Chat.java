import frit.ChatOptions;
import frit.Model;
import java.util.List;

/// `Chat CHAT EMBED` asks one model a question, and has another embed two texts.
class Chat {
    public static void main(String[] args) {
        var question = "What is the capital of France?";
        var options = new ChatOptions().temperature(0).maxTokens(8);
        try (var model = new Model(args[0])) {
            System.out.println("reply: " + model.chat(question, options));
            System.out.print("stream: ");
            try (var pieces = model.streamChat(question, options)) {
                pieces.forEach(System.out::print);
            }
            System.out.println();
        }

        try (var model = new Model(args[1])) {
            var vectors = model.embed(List.of("A cat sleeps.", "A kitten naps."));
            System.out.println("shape: " + vectors.shape().get(0) + " " + vectors.shape().get(1));
            Layer.show("vector", vectors.toNumbers().subList(0, 4));
        }
    }
}
