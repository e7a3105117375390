# frozen_string_literal: true

module PsijPortal
  # Reads what web forms send, and writes it so that every byte arrives.
  module Text
    # With no UTF-8 locale, Ruby gives UTF-8 text one of these labels.
    UNLABELLED = [Encoding::BINARY, Encoding::US_ASCII, Encoding::UTF_8].freeze

    module_function

    def bytes(value)
      text = value.to_s
      (UNLABELLED.include?(text.encoding) ? text : text.encode(Encoding::UTF_8)).b
    end

    # For messages, which the portal puts into its pages.
    def readable(value)
      bytes(value).force_encoding(Encoding::UTF_8).scrub.strip
    end

    # Nil for a field that was left empty.
    def given(value)
      bytes(value) unless readable(value).empty?
    end

    def list(values)
      [values].flatten.filter_map { |value| given(value) }
    end

    # A form's checkbox sends "0" or "false", which Ruby would take for true.
    def truth(value)
      !%w[0 false no off].include?(readable(value).downcase) if given(value)
    end

    # One word for a shell. Shellwords would put a backslash between the bytes of a character.
    def quote(word)
      "'#{bytes(word).gsub("'") { "'\\''" }}'"
    end

    # Ruby's JSON refuses bytes that are not UTF-8, such as those of a comment in Latin-1.
    def json(value)
      case value
      when Hash then "{#{value.map { |key, item| "#{json(key.to_s)}:#{json(item)}" }.join(',')}}"
      when Array then "[#{value.map { |item| json(item) }.join(',')}]"
      when Integer, true, false then value.to_s
      else json_string(value)
      end
    end

    # psij-ext reads \udcXX as the byte XX.
    def json_string(value)
      escaped = bytes(value).gsub(/["\\\x00-\x1f]/n) { |character| format('\u%04x', character.ord) }
      text = escaped.force_encoding(Encoding::UTF_8).scrub { |bad| bad.bytes.map { format('\udc%02x', _1) }.join }
      "\"#{text}\""
    end
  end
end
