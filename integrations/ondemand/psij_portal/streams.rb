# frozen_string_literal: true

require_relative 'text'

module PsijPortal
  # Chooses the files for stdout and stderr. They are sent as flags, as only there does %jobid% stand for the id.
  module Streams
    # psij-ext's own default is its work directory, where a portal's user would not look.
    DEFAULT = 'job-%jobid%.out'
    DEFAULT_ERROR = 'job-%jobid%.err'

    module_function

    def flags(script, native, content)
      output = Text.given(native.extract('--output') || script.output_path)
      error = Text.given(native.extract('--error') || script.error_path)
      with_defaults(output, error, content)
    end

    # A flag wins over an #OAR line, so a default is given only where the script has no such line.
    def with_defaults(output, error, content)
      output ||= DEFAULT unless content.option?('-O', '--stdout')
      error ||= output || DEFAULT_ERROR unless content.option?('-E', '--stderr')
      { '--output' => output, '--error' => error }
    end
  end
end
