switch (args)
{
    case ["graph"]:
        RunGraph.Run();
        return 0;
    case ["train"]:
        Train.Run();
        return 0;
    case ["bake", var output]:
        Bake.Run(output);
        return 0;
    case ["chat", var chat, var embed]:
        Chat.Run(chat, embed);
        return 0;
    default:
        Console.Error.WriteLine("usage: Examples graph | train | bake OUT | chat CHAT EMBED");
        return 2;
}
