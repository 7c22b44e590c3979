# frozen_string_literal: true

module Frit
  # The operators of a value, which work on each element.
  class Value
    alias + add
    alias - sub
    alias * mul
    alias / div
    alias % rem
    alias ** pow
    alias & bit_and
    alias | bit_or
    alias ^ bit_xor
    alias << shift_left
    alias >> shift_right
    alias < less
    alias <= less_equal
    alias > greater
    alias >= greater_equal
    alias -@ neg
    alias ~ bit_not

    # Lets a number stand on the left.
    def coerce(number) = [like(number), self]

    def inspect = closed? ? super : "#<#{self.class} #{dtype}[#{shape.join(", ")}]>"
  end
end
