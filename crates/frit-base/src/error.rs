use std::fmt::Display;

/// The result of anything in frit that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, for callers that react to some failures and not to others.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A graph is ill-formed: its shapes or types do not fit together.
    Graph,
    /// An input, parameter or option is missing, unknown, mis-shaped or out of range.
    Input,
    /// A file is damaged, incomplete or not what it should be.
    Format,
    /// The request is well-formed, but needs something that frit does not implement.
    Unsupported,
    /// A file or model does not exist.
    NotFound,
    /// The operating system refused to read or write.
    Io,
    /// The model hub could not be reached, or refused the request.
    Network,
    /// Something is larger than a stated limit.
    Limit,
    /// A computation gave a value that is not finite.
    Numeric,
    /// A file is sealed, and the password is missing or wrong.
    Password,
    /// The caller ended the work early.
    Cancelled,
    /// A fault in frit itself, which a binding has kept from ending the process.
    Internal,
    /// The system or a device refused memory.
    OutOfMemory,
    /// A prompt is longer than the model's context.
    ContextFull,
    /// A package's program has trapped, or broken the rules of its calls or its task.
    Program,
}

/// A failure, with a message that names its cause.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

impl Error {
    /// An error of the given kind.
    #[cold]
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into() }
    }

    /// The class of failure.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        let kind = if error.kind() == std::io::ErrorKind::NotFound { ErrorKind::NotFound } else { ErrorKind::Io };
        Self::new(kind, error.to_string())
    }
}

/// Says where an error happened, keeping its kind.
pub trait Context<T> {
    /// Puts `place` in front of the message.
    fn at<D: Display>(self, place: impl FnOnce() -> D) -> Result<T>;
}

impl<T, E: Into<Error>> Context<T> for Result<T, E> {
    #[inline]
    fn at<D: Display>(self, place: impl FnOnce() -> D) -> Result<T> {
        self.map_err(|error| {
            let error = error.into();
            Error::new(error.kind, format!("{}: {error}", place()))
        })
    }
}

/// Builds an [`Error`] from a kind and a format string.
#[macro_export]
macro_rules! error {
    ($kind:ident, $($message:tt)+) => {
        $crate::Error::new($crate::ErrorKind::$kind, format!($($message)+))
    };
}

/// Returns an [`Error`].
#[macro_export]
macro_rules! bail {
    ($($error:tt)+) => {
        return Err($crate::error!($($error)+))
    };
}

/// Returns an [`Error`] unless the condition holds.
#[macro_export]
macro_rules! ensure {
    ($condition:expr, $($error:tt)+) => {{
        let holds: bool = $condition;
        if !holds {
            $crate::bail!($($error)+);
        }
    }};
}
