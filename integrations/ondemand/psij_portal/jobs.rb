# frozen_string_literal: true

require_relative 'array_id'
require_relative 'text'

module PsijPortal
  # Finds the records behind the portal's ids, and holds, releases and deletes those jobs.
  class Jobs
    HARMLESS_OUTCOMES = %w[done already finished unknown].freeze

    def initialize(command)
      @command = command
    end

    # One record for a job, one for each member of an array, and none for an id that the scheduler does not know.
    def find(id)
      return with_ids([id]) unless ArrayId.match?(id)

      own = select({ '--group' => id })
      own.empty? ? members_of_anyone(id) : own
    end

    def unfinished
      select({})
    end

    def owned_by(name)
      select({ '--owner' => name })
    end

    def with_ids(ids, selectors = {})
      select({ '--ids-from' => '-', **selectors }, Text.json(ids))
    end

    def select(selectors, stdin = '')
      records = @command.call('get_info', selectors, stdin).rows(:native_id)
      lost = records.find { |record| record[:current_state] == 'UNKNOWN' && !record[:end_time] }
      return records unless lost

      raise OodCore::JobAdapterError, "the state of job #{lost[:native_id]} is not known: #{lost[:reason]}"
    end

    def act(verb, id)
      outcomes = ArrayId.match?(id) ? act_on_array(verb, id) : act_on_ids(verb, [id])
      failed = outcomes.find { |row| !HARMLESS_OUTCOMES.include?(row[:outcome]) }
      raise OodCore::JobAdapterError, "cannot #{verb} job #{failed[:native_id]}: #{failed[:message]}" if failed
    end

    private

    # --group finds only your own jobs, but a listing shows other users' arrays too.
    def members_of_anyone(id)
      unfinished.select { |record| record[:group] == id }
    end

    # A hold is for the members that wait: one that runs would lose its work.
    def act_on_array(verb, id)
      own = outcomes(verb, { '--group' => id, '--state' => ('queued,held' if verb == 'hold') })
      own.empty? ? act_on_ids(verb, members_of_anyone(id).map { |record| record[:native_id] }) : own
    end

    def act_on_ids(verb, ids)
      ids.empty? ? [] : outcomes(verb, { '--ids-from' => '-' }, Text.json(ids))
    end

    # Exit code 1 only says that some outcome is not a success.
    def outcomes(verb, selectors, stdin = '')
      @command.call(verb, selectors, stdin).rows(:outcome, exit_codes: [0, 1])
    end
  end
end
