# frozen_string_literal: true

require 'open3'
require 'pathname'
require 'ood_core/job/adapters/helper'
require_relative 'reply'
require_relative 'text'

module PsijPortal
  # Runs psij-ext where the cluster file says: on this machine, or on submit_host.
  class Command
    Helper = OodCore::Job::Adapters::Helper

    def initialize(config)
      @executor = Text.readable(config[:executor]).downcase
      @settings = Text.given(config[:config])
      @program = Helper.bin_path('psij-ext', config[:bin], config[:bin_overrides].to_h.transform_keys(&:to_s))
      @host = config[:submit_host].to_s.strip
      @strict = config.fetch(:strict_host_checking, true)
    end

    def remote?
      !@host.empty?
    end

    def oar?
      @executor == 'oar'
    end

    # `options` are pairs of a flag and its value. A nil value leaves the flag out.
    def call(verb, options = {}, stdin = '')
      line = command_line([verb, *flags([['--executor', executor], ['--config', @settings], *options])])
      Reply.new(verb, *Open3.capture3(*line, stdin_data: stdin, binmode: true))
    rescue SystemCallError => e
      raise OodCore::JobAdapterError, "cannot run psij-ext: #{Text.readable(e.message)}"
    end

    private

    # Not checked when the adapter is built, where one cluster's slip would break pages that show them all.
    def executor
      return @executor if %w[htcondor oar].include?(@executor)

      raise OodCore::JobAdapterError, "the cluster file's executor must be htcondor or oar"
    end

    # Joined by "=", so that a value which starts with a dash is not taken for a flag.
    def flags(options)
      words = options.filter_map { |flag, value| "#{flag}=#{Text.bytes(value)}".b unless value.nil? }
      raise OodCore::JobAdapterError, 'a value for psij-ext holds a NUL character' if words.join.include?("\0")

      words
    end

    # ssh_wrap does not quote. The program is left as it is: other adapters let the remote shell read it too.
    def command_line(words)
      words = words.map { |word| Text.quote(word) } if remote?
      Helper.ssh_wrap(@host, @program, words, @strict).flatten
    end
  end
end
