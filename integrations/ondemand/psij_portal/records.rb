# frozen_string_literal: true

require 'time'
require_relative 'array_id'

module PsijPortal
  # Turns psij-ext's records into ood_core's Info.
  module Records
    # An UNKNOWN record that comes this far has ended. An array has the last of these that a member has.
    STATUSES = {
      'UNKNOWN' => :completed, 'CANCELED' => :completed, 'COMPLETED' => :completed, 'FAILED' => :completed,
      'HELD' => :queued_held, 'QUEUED' => :queued, 'ACTIVE' => :running, 'SUSPENDED' => :suspended
    }.freeze
    KEYS = {
      job_name: :name, job_owner: :owner, accounting_id: :account, queue_name: :queue_name,
      submit_host: :submit_host, wallclock_time: :wall_time, wallclock_limit: :duration, cpu_time: :cpu_time,
      total_memory: :memory
    }.freeze

    module_function

    # With one row for each array.
    def listing(records)
      rows = records.group_by { |record| [portal_id(record), record[:owner]] }
      rows.map { |(id, _owner), members| info(id, members) }
    end

    def portal_id(record)
      ArrayId.match?(record[:group]) ? record[:group] : record[:native_id]
    end

    # A job that the scheduler has forgotten is over, as in every other adapter.
    def info(id, records)
      return OodCore::Job::Info.new(id: id, status: :completed) if records.empty?

      tasks = ArrayId.match?(id) || records.size > 1 ? records.map { |record| task(record) } : []
      leader = records.max_by { |record| rank(record) }
      OodCore::Job::Info.new(id: id, tasks: tasks, allocated_nodes: nodes(records, leader), **fields(leader))
    end

    def status(record)
      STATUSES.values[rank(record)]
    end

    def rank(record)
      STATUSES.keys.index(record[:current_state]) ||
        raise(OodCore::JobAdapterError, "job #{record[:native_id]} has the unknown state #{record[:current_state]}")
    end

    def task(record)
      { id: record[:native_id], status: status(record), wallclock_time: record[:wall_time] }
    end

    # While an array runs, the nodes of its ended members are no longer its own.
    def nodes(records, leader)
      hosts = records.select { |record| status(record) == status(leader) }.flat_map { _1[:resourcelist].to_a }
      hosts.group_by { _1[:name] }.map { |name, uses| { name: name, procs: uses.filter_map { _1[:procs] }.reduce(:+) } }
    end

    def fields(record)
      KEYS.transform_values { |key| record[key] }.merge(
        status: status(record), procs: record[:cpu_cores] || record[:process_count], gpus: record[:gpus] || 0,
        submission_time: time(record[:submission_time]), dispatch_time: time(record[:dispatch_time]), native: record
      )
    end

    def time(text)
      text && Time.iso8601(text)
    end
  end
end
