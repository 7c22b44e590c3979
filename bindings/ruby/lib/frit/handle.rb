# frozen_string_literal: true

module Frit
  # Owns an object of the library. Each call takes a share of its own, so closing never frees what is in use.
  class Handle
    FREE = Abi::LIBRARY["frit_item_free"]

    def initialize(item, class_name)
      @pointer = Fiddle::Pointer.new(item, 0, FREE)
      @class_name = class_name
      @lock = Mutex.new
    end

    def share
      @lock.synchronize do
        raise ClosedError, "this #{@class_name} is closed" if closed?

        Abi.item_share(@pointer.to_i)
      end
    end

    def close = @lock.synchronize { @pointer.call_free }

    def closed? = @pointer.freed?
  end
end
