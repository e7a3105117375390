# frozen_string_literal: true

require 'pathname'

# Just enough of ood_core's names for the adapter's tests. With TESTBED_OOD_CORE they use the real one.
module OodCore
  JobAdapterError = Class.new(StandardError)

  # Plain records in place of the value classes.
  module Job
    # A class with these fields, each nil unless it is given. An unknown field is an error.
    def self.value(*fields)
      Struct.new(*fields, keyword_init: true)
    end

    NodeInfo = value(:name, :procs)
    AccountInfo = value(:name, :cluster)
    QueueInfo = value(:name)
    ClusterInfo = value(:active_nodes, :total_nodes, :active_processors, :total_processors, :active_gpus, :total_gpus)
    Info = value(:id, :status, :allocated_nodes, :submit_host, :job_name, :job_owner, :accounting_id, :procs,
                 :queue_name, :wallclock_time, :wallclock_limit, :cpu_time, :submission_time, :dispatch_time, :native,
                 :gpus, :tasks, :total_memory)

    # Gives each field in the type that the adapter would get it in.
    class Script
      TYPES = {
        %i[content submit_as_hold rerunnable email_on_started email_on_terminated native copy_environment args
           job_environment job_name reservation_id queue_name accounting_id job_array_request qos] => :itself.to_proc,
        %i[workdir shell_path input_path output_path error_path] => ->(path) { Pathname(path) },
        %i[priority wall_time gpus_per_node cores] => :to_i.to_proc,
        %i[start_time] => ->(time) { Time.at(time.to_i) },
        %i[email] => ->(addresses) { Array(addresses) }
      }.freeze

      TYPES.each do |fields, convert|
        fields.each { |field| define_method(field) { @given[field]&.then(&convert) } }
      end

      def initialize(**given)
        @given = given
      end
    end

    # The listings that an adapter inherits.
    class Adapter
      def info_all_each(**options)
        info_all(**options).each
      end

      def info_where_owner_each(owner, **options)
        info_where_owner(owner, **options).each
      end
    end
  end
end
