# frozen_string_literal: true

module Frit
  # An object in frit's library. It is freed when it is closed, or else when it is collected.
  class NativeObject
    # Makes one as +new+ does, yields it, and closes it when the block ends.
    def self.open(*arguments, **options)
      object = new(*arguments, **options)
      yield object
    ensure
      object&.close
    end

    # @api private
    def self.wrap(handle) = allocate.tap { |object| object.instance_variable_set(:@handle, handle) }

    # @api private
    attr_reader :handle

    def initialize(handle)
      @handle = handle
    end

    # Frees it, once the calls that are under way have ended. Later calls raise a ClosedError.
    def close = @handle.close

    def closed? = @handle.closed?

    def inspect = "#<#{self.class}#{" (closed)" if closed?}>"
  end

  # Pieces that are made as they are asked for. Each is given once, so a second loop goes on where the first has stopped.
  class NativeStream < NativeObject
    include Enumerable

    def each
      return to_enum unless block_given?

      while (piece = self.next)
        yield piece
      end
      self
    end
  end
end
