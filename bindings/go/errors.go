package frit

import "fmt"

// ErrorKind says what has gone wrong, as in errors.Is(err, ErrNotFound).
type ErrorKind int

func (kind ErrorKind) Error() string {
	if kind < 1 || int(kind) > len(kindNames) {
		return fmt.Sprintf("error %d", int(kind))
	}
	return kindNames[kind-1]
}

// Error is the type of all errors of this package.
type Error struct {
	Kind    ErrorKind
	Message string
	cause   error
}

func (err *Error) Error() string {
	return err.Message
}

// Is matches the error's kind.
func (err *Error) Is(target error) bool {
	return target == err.Kind
}

// Unwrap gives the error of the context that has cancelled the call, or nil.
func (err *Error) Unwrap() error {
	return err.cause
}

func errorf(kind ErrorKind, format string, arguments ...any) error {
	return &Error{Kind: kind, Message: fmt.Sprintf(format, arguments...)}
}
