# frozen_string_literal: true

module OodCore
  module Job
    module Adapters
      # Stands in for the two helpers that the adapter calls.
      module Helper
        def self.bin_path(name, folder, overrides)
          overrides[name] || (folder.to_s.empty? ? name : File.join(folder, name))
        end

        def self.ssh_wrap(host, program, words, strict)
          return [program, words] if host.empty?

          settings = { BatchMode: 'yes', UserKnownHostsFile: '/dev/null', StrictHostKeyChecking: strict ? 'yes' : 'no' }
          options = settings.flat_map { |setting| ['-o', setting.join('=')] }
          ['ssh', ['-p', ENV.fetch('OOD_SSH_PORT', '22'), *options, host, program, *words]]
        end
      end
    end
  end
end
