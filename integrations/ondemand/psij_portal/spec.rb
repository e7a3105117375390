# frozen_string_literal: true

require 'etc'
require 'time'
require_relative 'text'

module PsijPortal
  # Writes the fields of ood_core's Script as a psij-ext spec.
  class Spec
    def initialize(script, content, command)
      @script = script
      @content = content
      @command = command
    end

    # `custom` has the attributes that do not come from a field.
    def to_h(custom)
      refuse('qos: neither HTCondor nor OAR has one; choose a queue or an account') if Text.given(@script.qos)
      {
        script: @content.text, arguments: @script.args, name: Text.given(@script.job_name), directory: directory,
        stdin_path: Text.given(@script.input_path), environment: environment, inherit_environment: inherit?,
        resources: resources, attributes: attributes(custom)
      }.compact
    end

    private

    # psij-ext's default is its current directory. Over ssh that is the home, but here it may be the portal's own.
    def directory
      has_default = @command.remote? || File.writable?('.') || @content.option?('-d', '--directory')
      Text.given(@script.workdir) || ('~' unless has_default)
    end

    # The portal's variables hold its secrets and its Ruby set-up, so they are copied only when asked for.
    # They never cross ssh: there the job inherits those of the user's login.
    def inherit?
      @command.remote? || @script.copy_environment == true
    end

    # psij-ext would expand ${NAME}, and reads $${NAME} as that text itself.
    def environment
      own = @script.job_environment.to_h.transform_values do |value|
        Text.bytes(value).gsub(/\$\{[A-Za-z_]\w*\}/) { |name| "$#{name}" }
      end
      login_variables.merge(own)
    end

    # OAR starts a job in a login, but HTCondor would export none of these. PATH is that of the node's bash.
    def login_variables
      return {} if inherit? || @command.oar?

      { 'HOME' => Dir.home, 'USER' => user, 'LOGNAME' => user, 'PATH' => '${PATH}' }
    end

    def resources
      { cpu_cores_per_process: number(@script.cores), gpu_cores_per_process: number(@script.gpus_per_node) }.compact
    end

    def attributes(custom)
      {
        duration: number(@script.wall_time), queue_name: Text.given(@script.queue_name),
        account: Text.given(@script.accounting_id), reservation_id: Text.given(@script.reservation_id),
        custom_attributes: { **portable, **mail }.compact.merge(custom)
      }.compact
    end

    def portable
      {
        'hold' => Text.truth(@script.submit_as_hold) || nil, 'rerunnable' => Text.truth(@script.rerunnable),
        'priority' => number(@script.priority), 'start_time' => start_time,
        # The portal made workdir on its own disk, which the submit host need not share.
        'create_directory' => (true if @command.remote? && Text.given(@script.workdir))
      }
    end

    def start_time
      @script.start_time.getutc.iso8601 if number(@script.start_time.to_i)
    end

    # An address alone asks for no mail. An event alone is mailed to the user, which OAR must be told.
    def mail
      addresses = Text.list(@script.email).uniq
      refuse('email: the scheduler takes only one address') if addresses.size > 1
      return {} if addresses.empty? && mail_events.empty?

      { 'email' => addresses.first || (user if @command.oar?), 'email_on' => mail_events }
    end

    def mail_events
      [('start' if Text.truth(@script.email_on_started)), ('end' if Text.truth(@script.email_on_terminated))].compact
    end

    # Script turns a form's empty field into 0.
    def number(value)
      value&.nonzero?
    end

    def user
      Etc.getpwuid.name
    end

    def refuse(message)
      raise OodCore::JobAdapterError, message
    end
  end
end
