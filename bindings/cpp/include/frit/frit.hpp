// frit for C++20. `api.hpp` has the classes and functions; this file adds what only C++ has.
#ifndef FRIT_FRIT_HPP
#define FRIT_FRIT_HPP

#if __cplusplus < 202002L && !(defined(_MSVC_LANG) && _MSVC_LANG >= 202002L)
#error "frit needs C++20"
#endif

#include <type_traits>

#include "api.hpp"

namespace frit {

// ---- Tensors of C++'s numbers ----

/// A type that a tensor can hold. `f16` and `bf16` go through `Tensor::from_numbers` and `to_numbers`, or as bytes.
template <class T>
concept Number = std::is_arithmetic_v<T> && sizeof(T) <= 8;

/// frit's name for it, such as `f32`.
template <Number T> std::string dtype_of() {
    if (std::same_as<T, bool>) return "bool";
    return (std::floating_point<T> ? 'f' : std::is_signed_v<T> ? 'i' : 'u') + std::to_string(8 * sizeof(T));
}

/// A tensor with a copy of an array, a vector or a span of numbers, in row-major order.
template <class Numbers>
    requires Number<std::iter_value_t<decltype(std::data(std::declval<const Numbers &>()))>>
Tensor tensor(const std::vector<std::int64_t> &shape, const Numbers &numbers) {
    const std::span all(std::data(numbers), std::size(numbers));
    return Tensor(dtype_of<typename decltype(all)::value_type>(), shape, std::as_bytes(all));
}

/// As in `tensor<float>({2, 2}, {1, 2, 3, 4})`.
template <Number T> Tensor tensor(const std::vector<std::int64_t> &shape, std::initializer_list<T> numbers) {
    return Tensor(dtype_of<T>(), shape, std::as_bytes(std::span(numbers)));
}

/// A copy of the elements, which must be of this type.
template <Number T> std::vector<T> to_vector(const Tensor &source) {
    const std::string held = source.dtype(), wanted = dtype_of<T>();
    if (held != wanted) throw InputError("the tensor holds " + held + ", not " + wanted);
    const detail::Item bytes = detail::invoke("Tensor.to_bytes", {detail::put(source)});
    const auto all = detail::data<T>(bytes.get());
    return std::vector<T>(all.begin(), all.end());
}

// ---- Operators on a graph's values ----

namespace detail {

/// A number as a value of the type of `x`.
template <Number T> Value beside(const Value &x, T number) {
    const auto rounded = static_cast<double>(number);
    const bool is_exact = std::floating_point<T> || (-0x1p53 < rounded && rounded < 0x1p53);
    return is_exact ? x.like(rounded) : x.like(0).add(number);
}

} // namespace detail

#define FRIT_BINARY(sign, method) \
    inline Value operator sign(const Value &x, const Operand &other) { return x.method(other); } \
    template <Number T> Value operator sign(T number, const Value &x) { return detail::beside(x, number).method(x); }

#define FRIT_ARITHMETIC(sign, method) \
    FRIT_BINARY(sign, method) \
    inline Value &operator sign##=(Value &x, const Operand &other) { return x = x.method(other); }

FRIT_ARITHMETIC(+, add)
FRIT_ARITHMETIC(-, sub)
FRIT_ARITHMETIC(*, mul)
FRIT_ARITHMETIC(/, div)
FRIT_ARITHMETIC(%, rem)
FRIT_ARITHMETIC(&, bit_and)
FRIT_ARITHMETIC(|, bit_or)
FRIT_ARITHMETIC(^, bit_xor)
FRIT_ARITHMETIC(<<, shift_left)
FRIT_ARITHMETIC(>>, shift_right)
FRIT_BINARY(<, less)
FRIT_BINARY(<=, less_equal)
FRIT_BINARY(>, greater)
FRIT_BINARY(>=, greater_equal)

#undef FRIT_ARITHMETIC
#undef FRIT_BINARY

inline Value operator-(const Value &x) { return x.neg(); }
inline Value operator~(const Value &x) { return x.bit_not(); }

} // namespace frit

#endif
