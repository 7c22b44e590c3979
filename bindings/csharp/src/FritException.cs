namespace Frit;

/// <summary>An error from frit, with a message that names the cause.</summary>
public sealed class FritException : Exception
{
    internal FritException(ErrorKind kind, string message) : base(message) => Kind = kind;

    /// <summary>What has gone wrong.</summary>
    public ErrorKind Kind { get; }
}
