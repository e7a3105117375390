# frozen_string_literal: true

# Makes one call to the adapter, as a portal would: ruby driver.rb CLUSTER_FILE <CALL
# It prints {"result"}, or {"error"} for a JobAdapterError. Any other exception is a crash.

require 'json'
require 'time'
require 'yaml'

def real_adapter(checkout, cluster_file)
  $LOAD_PATH << File.join(checkout, 'lib')
  $LOADED_FEATURES.push('fog/openstack.rb', 'ood_support.rb') # gems for its clouds and access lists
  require 'ood_core'
  OodCore::Clusters.load_file(File.dirname(cluster_file)).first.job_adapter
end

def stand_in_adapter(cluster_file)
  $LOAD_PATH << File.join(__dir__, 'stand_in')
  require 'ood_core'
  job = YAML.safe_load(File.read(cluster_file)).dig('v2', 'job')
  require "ood_core/job/adapters/#{job['adapter']}"
  OodCore::Job::Factory.send("build_#{job['adapter']}", job.merge(id: File.basename(cluster_file, '.yml')))
end

# A call has a character for each byte. The text gets the locale's label, as if it had been read from a file.
def from_call(value)
  case value
  when Hash then value.transform_values { |item| from_call(item) }
  when Array then value.map { |item| from_call(item) }
  when String then value.encode('ISO-8859-1').force_encoding(Encoding.default_external)
  else value
  end
end

def plain(value)
  case value
  when nil, true, false, Numeric, String then value
  when Time then value.to_i
  when Array, Enumerator then value.map { |item| plain(item) }
  else value.respond_to?(:to_sym) ? value.to_sym : value.to_h.transform_values { |item| plain(item) }
  end
end

checkout = ENV.fetch('TESTBED_OOD_CORE', '')
adapter = checkout.empty? ? stand_in_adapter(ARGV[0]) : real_adapter(checkout, ARGV[0])
name, arguments, keywords = from_call(JSON.parse($stdin.read, symbolize_names: true))
arguments = [OodCore::Job::Script.new(**arguments[0])] if name == 'submit'
begin
  puts JSON.generate(result: plain(adapter.public_send(name, *arguments, **keywords)))
rescue OodCore::JobAdapterError => e
  puts JSON.generate(error: e.message)
end
