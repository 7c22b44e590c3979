// Asks one model a question, and has another embed two texts.
static class Chat
{
    public static void Run(string chat, string embed)
    {
        var question = "What is the capital of France?";
        var options = new ChatOptions { Temperature = 0, MaxTokens = 8 };
        using var model = new Model(chat);
        Console.WriteLine($"reply: {model.Chat(question, options)}");
        Console.Write("stream: ");
        using var pieces = model.StreamChat(question, options);
        foreach (var piece in pieces)
        {
            Console.Write(piece);
        }
        Console.WriteLine();

        using var embedder = new Model(embed);
        using var vectors = embedder.Embed(["A cat sleeps.", "A kitten naps."]);
        Console.WriteLine($"shape: {string.Join(' ', vectors.Shape)}");
        Layer.Show("vector", vectors.ToNumbers().Take(4));
    }
}
