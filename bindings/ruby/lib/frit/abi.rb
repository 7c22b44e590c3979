# frozen_string_literal: true

require "fiddle"

module Frit
  # The functions of frit/abi.h. An item is its address.
  module Abi
    NONE, BOOL, INT, FLOAT, TEXT, BYTES, LIST, MAP, OBJECT, ERROR = *0..9
    LIBRARY = Fiddle.dlopen(File.join(__dir__, "libfrit_c.#{RbConfig::CONFIG["SOEXT"]}"))

    def self.attach(name, parameters, result, symbol: "frit_#{name}", need_gvl: true)
      function = Fiddle::Function.new(LIBRARY[symbol], parameters, result, need_gvl:)
      define_singleton_method(name) { |*arguments| function.call(*arguments) }
    end

    item = :uintptr_t
    attach :item_bool, [:int32_t], item
    attach :item_int, [:int64_t], item
    attach :item_float, [:double], item
    attach :item_text, [:voidp, :size_t], item
    attach :item_bytes, [:voidp, :size_t, :voidp, :voidp], item
    attach :item_list, [:voidp, :size_t], item
    attach :item_map, [:voidp, :size_t], item
    attach :item_share, [item], item
    attach :item_free, [item], :void
    attach :call, [:const_string, :voidp, :size_t, item], item
    attach :call_without_gvl, [:const_string, :voidp, :size_t, item], item, symbol: "frit_call", need_gvl: false
    attach :item_tag, [item], :int32_t
    attach :item_to_int, [item], :int64_t
    attach :item_to_float, [item], :double
    attach :item_data, [item], :voidp
    attach :item_size, [item], :size_t
    attach :item_at, [item, :size_t], item
    attach :item_name_at, [item, :size_t], item
  end
end
