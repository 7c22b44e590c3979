# frozen_string_literal: true

module Frit
  # The part of a tensor that copies from and to nested arrays.
  class Tensor
    # How Array#pack writes each integer type. Floats could not carry all of their values.
    INTEGERS = {
      "i8" => "c*", "i16" => "s<*", "i32" => "l<*", "i64" => "q<*",
      "u8" => "C*", "u16" => "S<*", "u32" => "L<*", "u64" => "Q<*"
    }.freeze
    TRUTHS = { false => 0, true => 1 }.freeze
    MAX_RANK = Items::MAX_DEPTH
    private_constant :INTEGERS, :TRUTHS, :MAX_RANK

    class << self
      # A copy of a number, or of arrays that nest once for each axis. Floats are rounded, and a whole number must fit.
      def of(elements, dtype = :f32)
        shape, flat = unnest(elements)
        directive = INTEGERS[dtype.to_s]
        return from_numbers(dtype, shape, flat.map { |element| TRUTHS.fetch(element, element) }) unless directive

        bytes = flat.map { |element| element.is_a?(Integer) ? element : 0 }.pack(directive)
        bytes.unpack(directive).zip(flat) do |held, given|
          raise InputError, "#{given.inspect} is not a value of #{dtype}" unless held == given
        end
        new(dtype, shape, bytes)
      end

      private

      def unnest(elements)
        shape = Enumerator.produce(elements, &:first).lazy.take_while { _1.is_a?(Array) }.map(&:size).first(MAX_RANK + 1)
        raise LimitError, "arrays nest more than #{MAX_RANK} deep" if shape.size > MAX_RANK

        flat = shape.each_with_index.reduce([elements]) do |rows, (size, axis)|
          is_even = rows.all? { |row| row.is_a?(Array) && row.size == size }
          raise InputError, "the arrays of axis #{axis} differ in size" unless is_even

          rows.flatten(1)
        end
        [shape, flat]
      end
    end

    # The elements, in arrays that nest once for each axis. A scalar has one array too.
    def to_a = nest(elements, shape)

    def inspect = closed? ? super : "#<#{self.class} #{dtype}#{shape}>"

    private

    def elements
      return to_bytes.bytes.map(&:positive?) if dtype == "bool"

      INTEGERS.key?(dtype) ? to_bytes.unpack(INTEGERS[dtype]) : to_numbers
    end

    def nest(flat, shape)
      count, *rest = shape
      return flat if rest.empty?

      stride = rest.reduce(:*)
      Array.new(count) { |index| nest(flat[index * stride, stride], rest) }
    end
  end
end
