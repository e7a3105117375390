# frozen_string_literal: true

require_relative 'text'

module PsijPortal
  # The text of a job's script, and what its #OAR lines ask for.
  class Content
    BYTE_ORDER_MARK = "\uFEFF".b.freeze
    HERE_DOCUMENT = /^(?![ \t]*#)[^\n]*(?<!<)<<-?[ \t]*["'\\]?([A-Za-z_]\w*)\b.*?\n\t*\1$/m.freeze

    attr_reader :text

    # A browser or a Windows editor leaves line endings that bash would take for part of each command.
    def initialize(script)
      text = Text.bytes(script.content).delete_prefix(BYTE_ORDER_MARK)
      text = text.gsub("\r\n", "\n") if text.match?(/\A.*\r\n/)
      shell = Text.given(script.shell_path)
      @text = shell ? "#!#{shell}\n".b + text : text
    end

    # As in psij-ext, the lines of a here-document belong to another script.
    def option?(*names)
      @text.gsub(HERE_DOCUMENT, '').each_line.any?(/\A#OAR\s+#{Regexp.union(names)}/)
    end
  end
end
