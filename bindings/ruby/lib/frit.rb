# frozen_string_literal: true

# frit, a machine-learning compiler and runtime.
module Frit
  # An error from frit, with a message that names the cause. Each subclass has a +kind+, such as +:not_found+.
  class Error < StandardError; end

  # An object was used after it was closed.
  class ClosedError < Error
    def kind = :closed
  end
end

require_relative "frit/abi"
require_relative "frit/handle"
require_relative "frit/items"
require_relative "frit/native_object"
require_relative "frit/api"
require_relative "frit/tensor"
require_relative "frit/value"

Frit.private_constant :Abi, :Handle, :Items
