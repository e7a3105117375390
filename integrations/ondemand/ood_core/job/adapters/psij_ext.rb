# frozen_string_literal: true

require_relative '../../../psij_portal/command'
require_relative '../../../psij_portal/history'
require_relative '../../../psij_portal/jobs'
require_relative '../../../psij_portal/records'
require_relative '../../../psij_portal/submission'

module OodCore
  module Job
    # ood_core requires this file, and calls this method, for a cluster that has `adapter: psij_ext`.
    class Factory
      def self.build_psij_ext(config)
        Adapters::PsijExt.new(config.to_h.transform_keys(&:to_sym))
      end
    end

    module Adapters
      # HTCondor and OAR, through the psij-ext command. Every failure is a JobAdapterError.
      class PsijExt < Adapter
        def initialize(config)
          super()
          @cluster = config[:id]&.to_s
          @command = PsijPortal::Command.new(config)
          @jobs = PsijPortal::Jobs.new(@command)
        end

        def submit(script, after: [], afterok: [], afternotok: [], afterany: [])
          parents = { 'after_start' => after, 'after_ok' => afterok, 'after_not_ok' => afternotok,
                      'after_any' => afterany }
          PsijPortal::Submission.new(@command, script, parents).submit
        end

        def info(id)
          PsijPortal::Records.info(id.to_s, @jobs.find(id.to_s))
        end

        def status(id)
          info(id).status
        end

        # A record costs the same whichever attrs are wanted, so they are all given.
        def info_all(**)
          PsijPortal::Records.listing(@jobs.unfinished)
        end

        def info_where_owner(owner, **)
          PsijPortal::Text.list(owner).uniq.flat_map { |name| PsijPortal::Records.listing(@jobs.owned_by(name)) }
        end

        def info_historic(opts: {})
          records = PsijPortal::History.new(@jobs, opts.to_h.transform_keys(&:to_sym)).records
          records.map { |record| PsijPortal::Records.info(record[:native_id], [record]) }
        end

        def hold(id)
          @jobs.act('hold', id.to_s)
        end

        def release(id)
          @jobs.act('release', id.to_s)
        end

        def delete(id)
          @jobs.act('delete', id.to_s)
        end

        def cluster_info
          ClusterInfo.new(@command.call('cluster_info').object(:total_nodes))
        end

        # The dashboard matches an account to its cluster by the name of the cluster's file.
        def accounts
          named('accounts').map { |row| AccountInfo.new(name: row[:name], cluster: @cluster || row[:cluster]) }
        end

        def queues
          named('queues').map { |row| QueueInfo.new(name: row[:name]) }
        end

        def nodes
          named('nodes').map { |row| NodeInfo.new(name: row[:name], procs: row[:processors]) }
        end

        def directive_prefix
          '#OAR' if @command.oar?
        end

        private

        def named(verb)
          @command.call(verb).rows(:name)
        end
      end
    end
  end
end
