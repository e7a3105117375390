# frozen_string_literal: true

require 'securerandom'
require_relative 'array_id'
require_relative 'content'
require_relative 'jobs'
require_relative 'native'
require_relative 'spec'
require_relative 'streams'
require_relative 'text'

module PsijPortal
  # Sends one script, exactly once.
  class Submission
    # `parents` has the portal's ids for each of psij-ext's four dependencies.
    def initialize(command, script, parents)
      @command = command
      @jobs = Jobs.new(command)
      @script = script
      @parents = parents
      @content = Content.new(script)
      @native = Native.new(script.native)
      # To the portal, a lone number is an index. The flag would ask what is meant.
      @indices = Text.given(script.job_array_request)&.sub(/\A\s*(\d+)\s*(?=%|\z)/, '\1-\1')
      @array_id = ArrayId.fresh if @indices
    end

    # Gives the portal's id.
    def submit
      check_array
      reply = deliver(options, spec)
      withdraw(reply) if reply.submitted.any?
      native_id = reply.rows(:native_id).first[:native_id]
      reply.warnings.each { |line| warn(line) }
      @array_id || native_id
    end

    private

    def check_array
      if @indices && @native.attributes.keys.any?(/(\A|\.)group\z/i)
        refuse('native: an array cannot be given a group, since its group is its id')
      end
      return if @indices || !@content.option?('--array')

      refuse('job_array_request: give the array there, as an #OAR line alone cannot ask for one')
    end

    def options
      streams = Streams.flags(@script, @native, @content)
      token = "ood-#{SecureRandom.hex(16)}"
      [*{ '--token' => token, '--array' => @indices, '--group' => @array_id }, *streams, *@native.flags]
    end

    def spec
      Text.json(Spec.new(@script, @content, @command).to_h(custom_attributes))
    end

    def custom_attributes
      dependencies = @parents.to_h do |kind, ids|
        given = Text.list([ids, @native.attributes[kind]]).flat_map { |text| text.scan(/[^\s,]+/) }
        [kind, given.flat_map { |id| native_ids(id) }]
      end
      @native.attributes.merge(dependencies.select { |_kind, ids| ids.any? })
    end

    def native_ids(id)
      return [id] unless ArrayId.match?(id)

      members = @jobs.find(id).map { |record| record[:native_id] }
      members.empty? ? refuse("the scheduler knows no job #{id} to wait for") : members
    end

    # With the same token, a repeat gives the jobs of the first try, or sends them if they did not go in.
    def deliver(options, spec)
      first = @command.call('submit', options, spec)
      return first if first.settled?

      refuse("#{first.message.chomp('.')}. Nothing was sent.") if first.never_connected?

      second = @command.call('submit', options, spec)
      return second if second.settled? && !second.error

      refuse("#{second.message}. The job may have gone in, so look for it before you submit it again.")
    end

    # The portal gets no id from a submit that fails, so the part of an array that went in must not run unseen.
    def withdraw(reply)
      begin
        @jobs.act('delete', @array_id || reply.submitted.first)
      rescue OodCore::JobAdapterError => e
        refuse("#{reply.message}. Those that went in could not be deleted: #{e.message}")
      end
      refuse("#{reply.message}. Those that went in have been deleted.")
    end

    def refuse(message)
      raise OodCore::JobAdapterError, message
    end
  end
end
