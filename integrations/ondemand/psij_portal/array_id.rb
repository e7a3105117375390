# frozen_string_literal: true

require 'securerandom'

module PsijPortal
  # The portal stores one id for a submit, but each member of an array has its own. So an array is submitted
  # under a new group, whose name is its id.
  module ArrayId
    module_function

    def fresh
      "array-#{SecureRandom.hex(6)}"
    end

    def match?(id)
      id.to_s.b.match?(/\Aarray-\h{12}\z/)
    end
  end
end
