# frozen_string_literal: true

require 'time'
require_relative 'array_id'
require_relative 'records'
require_relative 'text'

module PsijPortal
  # Selects records by the options that ood_core's Slurm adapter hands to sacct.
  class History
    PAGE_SIZE = 1000
    BEGINNING = '1970-01-02'
    # By Slurm's words and psij-ext's own: the values of current_state or cause that each stands for.
    STATES = {
      %w[CD COMPLETED] => %w[COMPLETED], %w[F FAILED] => %w[FAILED], %w[CA CANCELLED CANCELED] => %w[CANCELED],
      %w[TO TIMEOUT] => %w[time], %w[OOM OUT_OF_MEMORY] => %w[memory], %w[NF NODE_FAIL] => %w[node],
      %w[PR PREEMPTED] => %w[preempted], %w[R RUNNING ACTIVE] => %w[ACTIVE], %w[S SUSPENDED] => %w[SUSPENDED],
      %w[PD PENDING] => %w[QUEUED HELD], %w[QUEUED] => %w[QUEUED], %w[HELD] => %w[HELD]
    }.flat_map { |words, meaning| words.product([meaning]) }.to_h.freeze

    def initialize(jobs, opts)
      @jobs = jobs
      @ids = Text.list(opts[:job_ids])
      @states = Text.list(opts[:states]).flat_map { |words| words.split(',') }.flat_map { |word| meaning(word) }
      @span = { '--since' => time(opts[:from]), '--until' => time(opts[:to]) }
    end

    # The members of an array stay apart, or the ended ones would make the whole of it read as completed.
    def records
      (@ids.empty? ? own : named).select { |record| wanted?(record) }
    end

    private

    def wanted?(record)
      return Records.status(record) == :completed if @states.empty?

      @states.include?(record[:current_state]) || @states.include?(record[:cause])
    end

    def named
      arrays, ids = @ids.partition { |id| ArrayId.match?(id) }
      members = arrays.flat_map { |id| @jobs.select({ '--group' => id, **@span }) }
      [*(@jobs.with_ids(ids, @span) if ids.any?), *members].uniq { |record| record[:native_id] }
    end

    # --name selects the account's own jobs, whatever that account is called on the submit host.
    def own
      selectors = { **@span, '--since' => @span['--since'] || BEGINNING, '--name' => '*', '--limit' => PAGE_SIZE }
      pages = [@jobs.select(selectors)]
      while pages.last.size == PAGE_SIZE
        pages << @jobs.select({ **selectors, '--before' => pages.last.last[:native_id] })
      end
      pages.flatten(1)
    end

    def meaning(word)
      STATES.fetch(word.strip.upcase) do
        raise OodCore::JobAdapterError, "states: #{Text.readable(word)} is not one of #{STATES.keys.join(', ')}"
      end
    end

    # psij-ext writes Slurm's "now-2days" as "2days".
    def time(value)
      value = Time.now + 1 if value == 'now'
      value.respond_to?(:iso8601) ? value.iso8601 : Text.given(value)&.delete_prefix('now-')
    end
  end
end
