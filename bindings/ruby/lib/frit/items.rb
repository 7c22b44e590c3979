# frozen_string_literal: true

module Frit
  # Calls methods, and turns Ruby's values into items and back.
  module Items
    MAX_DEPTH = 64

    # A string that is not text.
    Bytes = Data.define(:string)

    class << self
      def call(method, *arguments) = invoke(:call, method, arguments, nil)

      # Fiddle cannot be interrupted, so the call has a thread of its own, and what interrupts this one cancels it.
      def call_slowly(method, *arguments)
        cancel = call("Cancel.new")
        worker = Thread.new do
          invoke(:call_without_gvl, method, arguments, cancel)
        rescue StandardError => error
          error
        end
        outcome = worker.value
        outcome.is_a?(StandardError) ? raise(outcome, outcome.message, caller) : outcome
      ensure
        call("Cancel.cancel", cancel) if cancel
        worker&.join
      end

      private

      # An interrupt in here would leak items.
      def invoke(function, method, arguments, cancel)
        Thread.handle_interrupt(Object => :never) do
          token = write(cancel, 0)
          result = Abi.public_send(function, method, write_all(arguments, 0), arguments.size, token)
          read(result)
        ensure
          [result, token].compact.each { |item| Abi.item_free(item) }
        end
      end

      def write(value, depth)
        case value
        in nil then 0
        in Handle then value.share
        in NativeObject then value.handle.share
        in true | false then Abi.item_bool(value ? 1 : 0)
        in Integer if value.bit_length < 64 then Abi.item_int(value)
        in Integer then raise InputError, "#{value} does not fit in 64 bits"
        in Numeric if value.real? then Abi.item_float(value.to_f)
        in String | Symbol then write_text(value.to_s)
        in Bytes(string: String => bytes) then Abi.item_bytes(bytes, bytes.bytesize, nil, nil)
        in Bytes(string:) then raise InputError, "bytes must be a String, not #{string.class}"
        in Array then gather(:item_list, value, 1, depth)
        in Hash then gather(:item_map, value.flat_map { |key, entry| [name(key), entry] }, 2, depth)
        in _ if value.respond_to?(:to_path) then write_text(File.path(value))
        else raise InputError, "frit takes no #{value.class}"
        end
      end

      def name(key) = key.is_a?(Integer) ? key.to_s : key

      # Bytes of no stated encoding are read as UTF-8, which the library checks.
      def write_text(text)
        is_unstated = [Encoding::BINARY, Encoding::US_ASCII].include?(text.encoding)
        bytes = is_unstated ? text : text.encode(Encoding::UTF_8)
        Abi.item_text(bytes, bytes.bytesize)
      rescue EncodingError => error
        raise InputError, "a text cannot be UTF-8: #{error.message}"
      end

      # It counts what was written, since another thread may change an array meanwhile.
      def gather(function, values, per_entry, depth)
        raise LimitError, "arrays and hashes nest more than #{MAX_DEPTH} deep" if depth == MAX_DEPTH

        items = write_all(values, depth + 1)
        Abi.public_send(function, items, items.bytesize / Fiddle::SIZEOF_VOIDP / per_entry)
      end

      def write_all(values, depth)
        items = []
        values.each { |value| items << write(value, depth) }
        items.pack("J*")
      rescue StandardError
        items.each { |item| Abi.item_free(item) }
        raise
      end

      def read(item)
        case Abi.item_tag(item)
        when Abi::BOOL then Abi.item_to_int(item) != 0
        when Abi::INT then Abi.item_to_int(item)
        when Abi::FLOAT then Abi.item_to_float(item)
        when Abi::TEXT then read_text(item)
        when Abi::BYTES then read_bytes(item)
        when Abi::LIST then Array.new(Abi.item_size(item)) { |index| read(Abi.item_at(item, index)) }
        when Abi::MAP then Abi.item_size(item).times.to_h { |index| read_entry(item, index) }
        when Abi::OBJECT then Handle.new(Abi.item_share(item), read_text(item))
        when Abi::ERROR then raise ERRORS.fetch(Abi.item_to_int(item) - 1), read_text(item)
        end
      end

      def read_entry(map, index) = [read_text(Abi.item_name_at(map, index)), read(Abi.item_at(map, index))]

      def read_text(item) = read_bytes(item).force_encoding(Encoding::UTF_8)

      def read_bytes(item) = Abi.item_data(item).to_str(Abi.item_size(item))
    end
  end
end
