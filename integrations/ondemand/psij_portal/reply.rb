# frozen_string_literal: true

require 'json'
require_relative 'text'

module PsijPortal
  # What one call printed. psij-ext's JSON is one line, and a login script may print anything around it.
  class Reply
    # With these exit codes, psij-ext itself has said what became of the call.
    SETTLED = [1, 2, 3].freeze
    # The last words of an ssh that never had a session.
    NO_LOGIN = /
      (Could\snot\sresolve\shostname|connect\sto\shost|Permission\sdenied\s\(|Host\skey\sverification\sfailed|
       Unable\sto\snegotiate|during\sbanner\sexchange).*(\n.*by\sUNKNOWN.*)?\z |
      (Too\smany\sauthentication\sfailures|_exchange_identification).*(\n.*\sport\s\d+)?\z
    /x.freeze

    def initialize(verb, stdout, stderr, status)
      @verb = verb
      @lines = stdout.b.lines
      @stderr = Text.readable(stderr)
      @status = status
    end

    # The list that was printed, each of whose rows has this key.
    def rows(key, exit_codes: [0])
      (exit_codes.include?(@status.exitstatus) && list(key)) || raise(failure)
    end

    def object(key)
      (@status.success? && parse(line_with(key), '{"')) || raise(failure)
    end

    # False if the link dropped, the program was killed, or it could not tell whether a submit went in.
    def settled?
      return list(:native_id)&.any? if @status.success?

      SETTLED.include?(@status.exitstatus) && error && (submitted.any? || !error[:token])
    end

    def never_connected?
      @status.exitstatus == 255 && @lines.empty? && @stderr.match?(NO_LOGIN)
    end

    # The ids of the jobs that went in before a submit failed.
    def submitted
      error.to_h[:submitted].to_a.compact
    end

    def error
      return if @status.success?

      found = parse(line_with(:error), '{"error"')&.fetch(:error)
      found if found.is_a?(Hash)
    end

    def warnings
      @stderr.lines(chomp: true).grep(/psij-ext: /)
    end

    def message
      return error[:message].to_s if error

      what = @status.success? ? 'did not print its JSON' : "failed with #{ending}"
      ["psij-ext #{@verb} #{what}", *@stderr.lines(chomp: true).last(5)].join(': ')
    end

    private

    def failure
      OodCore::JobAdapterError.new(message)
    end

    def ending
      @status.exited? ? "exit code #{@status.exitstatus}" : "signal #{@status.termsig}"
    end

    def list(key)
      line = line_with(key)
      return empty_list unless line

      found = parse(line, '[{"')
      found if found&.all? { |row| row.is_a?(Hash) && row.key?(key) }
    end

    # It reads as "completed", so it is believed only after a success.
    def empty_list
      [] if @status.success? && @lines.any? { |line| line.end_with?("[]\n") && !line.include?('{"') }
    end

    def line_with(key)
      @lines.reverse.find { |line| line.include?("\"#{key}\":") }
    end

    # The last words of a login script share the line if they have no newline.
    def parse(line, opening)
      start = line&.index(opening)
      JSON.parse(line[start..].force_encoding(Encoding::UTF_8), symbolize_names: true, allow_nan: true) if start
    rescue JSON::ParserError
      nil
    end
  end
end
