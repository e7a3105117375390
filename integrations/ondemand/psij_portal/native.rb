# frozen_string_literal: true

require 'shellwords'
require_relative 'text'

module PsijPortal
  # Reads a script's `native`: a hash of custom attributes, or a list of psij-ext's flags.
  class Native
    SHORT = { '-n' => '--name', '-c' => '--cores', '-t' => '--time', '-o' => '--output', '-e' => '--error' }.freeze
    # Any other flag could change what a submit prints, where it goes, or how many jobs it makes.
    FLAGS = %w[--name --cores --nodes --gpus --mem --time --account --queue --output --error --chdir --env
               --max-running].freeze
    ATTRIBUTE_FLAGS = %w[--group --after-ok --after-not-ok --after-any --after-start].freeze

    # Pairs of a flag and its value, and a hash.
    attr_reader :flags, :attributes

    def initialize(native)
      @flags = []
      @attributes = {}
      if native.is_a?(Hash)
        native.each { |key, value| add_attribute(Text.readable(key), value) }
      else
        words = words_of(native)
        take(words.shift, words) until words.empty?
      end
    end

    # The last value of this flag, which is then no longer among the flags.
    def extract(flag)
      found, @flags = @flags.partition { |name, _value| name == flag }
      found.last&.last
    end

    private

    def words_of(native)
      native.is_a?(Array) ? native.flatten.map { |word| Text.bytes(word) } : Shellwords.split(Text.bytes(native))
    rescue ArgumentError
      refuse('a quote is not closed')
    end

    def take(word, rest)
      return unless Text.given(word)
      return add_attribute('hold', true) if word == '--hold'
      return add_flag('--set', word) if word.match?(/\A[^-=][^=]*=/)

      flag, value = word.split('=', 2)
      flag = SHORT.fetch(flag, flag)
      check(flag)
      add_flag(flag, value || rest.shift || refuse("#{flag} needs a value"))
    end

    def check(flag)
      known = [*FLAGS, *ATTRIBUTE_FLAGS, '--hold', '--set']
      return if flag != '--hold' && known.include?(flag)

      refuse("#{Text.readable(flag)} is not one of #{known.join(', ')}; write a scheduler's own option as KEY=VALUE")
    end

    def add_flag(flag, value)
      return unless Text.given(value)
      return @flags << [flag, value] if FLAGS.include?(flag)
      return add_attribute(flag.delete_prefix('--').tr('-', '_'), value) unless flag == '--set'

      key, item = value.split('=', 2)
      add_attribute(Text.readable(key), item || refuse("--set needs KEY=VALUE, not #{Text.readable(value)}"))
    end

    # A repeated key makes a list.
    def add_attribute(key, value)
      refuse("#{key} must be a value or a list of values") if value.is_a?(Hash)
      values = Text.list([@attributes[key], value])
      @attributes[key] = values.one? ? values.first : values if values.any?
    end

    def refuse(reason)
      raise OodCore::JobAdapterError, "native: #{reason}"
    end
  end
end
