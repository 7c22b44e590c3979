namespace Frit;

// The operators of a value, which work on each element.
public sealed partial class Value
{
    /// <inheritdoc cref="Neg"/>
    public static Value operator -(Value x) => x.Neg();

    /// <inheritdoc cref="BitNot"/>
    public static Value operator ~(Value x) => x.BitNot();

    /// <inheritdoc cref="Add"/>
    public static Value operator +(Value x, Operand y) => x.Add(y);

    /// <inheritdoc cref="Add"/>
    public static Value operator +(double x, Value y) => y.Like(x).Add(y);

    /// <inheritdoc cref="Sub"/>
    public static Value operator -(Value x, Operand y) => x.Sub(y);

    /// <inheritdoc cref="Sub"/>
    public static Value operator -(double x, Value y) => y.Like(x).Sub(y);

    /// <inheritdoc cref="Mul"/>
    public static Value operator *(Value x, Operand y) => x.Mul(y);

    /// <inheritdoc cref="Mul"/>
    public static Value operator *(double x, Value y) => y.Like(x).Mul(y);

    /// <inheritdoc cref="Div"/>
    public static Value operator /(Value x, Operand y) => x.Div(y);

    /// <inheritdoc cref="Div"/>
    public static Value operator /(double x, Value y) => y.Like(x).Div(y);

    /// <inheritdoc cref="Rem"/>
    public static Value operator %(Value x, Operand y) => x.Rem(y);

    /// <inheritdoc cref="Rem"/>
    public static Value operator %(double x, Value y) => y.Like(x).Rem(y);

    /// <inheritdoc cref="Less"/>
    public static Value operator <(Value x, Operand y) => x.Less(y);

    /// <inheritdoc cref="LessEqual"/>
    public static Value operator <=(Value x, Operand y) => x.LessEqual(y);

    /// <inheritdoc cref="Greater"/>
    public static Value operator >(Value x, Operand y) => x.Greater(y);

    /// <inheritdoc cref="GreaterEqual"/>
    public static Value operator >=(Value x, Operand y) => x.GreaterEqual(y);

    /// <inheritdoc cref="BitAnd"/>
    public static Value operator &(Value x, Operand y) => x.BitAnd(y);

    /// <inheritdoc cref="BitOr"/>
    public static Value operator |(Value x, Operand y) => x.BitOr(y);

    /// <inheritdoc cref="BitXor"/>
    public static Value operator ^(Value x, Operand y) => x.BitXor(y);

    /// <inheritdoc cref="ShiftLeft"/>
    public static Value operator <<(Value x, Operand y) => x.ShiftLeft(y);

    /// <inheritdoc cref="ShiftRight"/>
    public static Value operator >>(Value x, Operand y) => x.ShiftRight(y);
}
