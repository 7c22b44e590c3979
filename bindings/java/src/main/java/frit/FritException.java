package frit;

/// An error from frit, with a message that names the cause.
public final class FritException extends RuntimeException {
    private static final long serialVersionUID = 1;

    /// What has gone wrong.
    private final ErrorKind kind;

    FritException(ErrorKind kind, String message) {
        super(message);
        this.kind = kind;
    }

    /// What has gone wrong.
    public ErrorKind kind() {
        return kind;
    }
}
