# shellcheck shell=bash disable=SC2154,SC2034
# HTCondor's part of the wrapper. In the parallel universe it starts this script in every slot.

if [[ $_psij_transferred ]]; then
    # The work directory is out of reach. This folder is not sent back, so it also takes what is no result.
    _psij_batch=$PWD/.psij
    _psij_notes=$PWD/${_psij_returned_note:-.psij/notes}
    command -p mkdir -p "$_psij_batch/tmp"
    for _psij_name in TMPDIR TMP TEMP; do [[ ! ${!_psij_name} -ef . ]] || export "$_psij_name=$_psij_batch/tmp"; done
    [[ ! $HOME -ef . ]] || export HOME=$_psij_batch
fi

_psij_read_job_ad() {
    local name value slots
    while read -r name _ value; do
        case $name in
            ClusterId) _psij_cluster=$value ;;
            NumShadowStarts) _psij_attempt=$value ;;
            JobBatchName) _psij_job_name=${value//\"/} ;;
            AcctGroup) _psij_account=${value//\"/} ;;
            AllowedJobDuration) _psij_seconds=$value ;;
            RequestCpus) _psij_cores=$value ;;
            KillSig | RemoveKillSig | HoldKillSig) _psij_stop_signals+=" $value" ;;
            AllRemoteHosts) IFS=, read -ra slots <<<"${value//\"/}" ;;
        esac
    done <"$_CONDOR_JOB_AD"
    _psij_hosts=("${slots[@]##*@}")
}

# For a script that was written for OAR.
_psij_set_oar_variables() {
    _psij_wants 'OAR_[A-Z_]*' || return 0
    [[ $_psij_pack ]] || _psij_read_job_ad
    # Scripts do sums with these ids, so they are whole numbers.
    local index=${PSIJ_ARRAY_INDEX:-1} array=$((_psij_cluster * 100000)) here=${_psij_directory:-$PWD}
    local id=$((array + _psij_member))
    [[ $PSIJ_ARRAY_INDEX ]] && ! _psij_wants 'OAR_JOB_?ID' || array=$((id - index + 1))
    export OAR_JOB{_,}ID="$id" OAR_ARRAY{_,}ID="$array" OAR_ARRAY{_,}INDEX="$index" OAR_USER="$USER"
    export OAR_{WORKDIR,O_WORKDIR,WORKING_DIRECTORY}="$here" OAR_STDOUT=/dev/stdout OAR_STDERR=/dev/stderr
    export OAR_JOB_NAME=$_psij_job_name OAR_PROJECT_NAME=${_psij_account:-default}
    [[ ! $_psij_seconds =~ ^[0-9]+$ ]] || _psij_set_oar_walltime "$_psij_seconds"
    local host core lines='' file=$_psij_batch/$_psij_member.${_psij_attempt:-0}.cores
    [[ $_psij_cores =~ ^[0-9]+$ ]] || _psij_cores=${OMP_NUM_THREADS:-1}
    for host in "${_psij_hosts[@]:-$HOSTNAME}"; do
        for ((core = 0; core < _psij_cores; core++)); do lines+=$host$'\n'; done
    done
    _psij_wants 'OAR_(NODE_?FILE|FILE_NODES|RESOURCE_FILE)' || return 0
    _psij_write_once "$file" "$lines"
    export OAR_{NODEFILE,NODE_FILE,FILE_NODES,RESOURCE_FILE}="$file"
}

_psij_start_other_nodes() { :; }  # they are up, and wait for the file of exports
_psij_signal_other_nodes() { :; } # HTCondor signals each of them

# HTCondor takes the job's exit code from the first node, so that node answers for them all.
# The event log is the one place that tells of a node that was killed.
_psij_await_other_nodes() {
    local line node='' codes
    local event="^01([45]) \\(0*$_psij_cluster\\.0+\\.0*([0-9]+)\\)"
    while :; do
        codes=()
        while IFS= read -r line; do
            if [[ $line =~ $event ]]; then
                node=${BASH_REMATCH[2]}
                [[ ${BASH_REMATCH[1]} == 5 ]] || { unset "codes[$node]"; node=''; }
            elif [[ $node && $line =~ \((return value|signal)\ ([0-9]+)\) ]]; then
                codes[node]=${BASH_REMATCH[2]}
                [[ ${BASH_REMATCH[1]} == signal ]] && ((codes[node] += 128))
                node=''
            fi
        done <"$_psij_batch/events.log"
        ((${#codes[@]} >= ${#_psij_hosts[@]} - 1)) && break
        command -p sleep 0.5
    done
    for node in "${!codes[@]}"; do ((_psij_status)) || _psij_status=${codes[node]}; done
}

_psij_prepare() { # ID: for each program
    _psij_put_id_in_paths "$1"
    [[ $_psij_transferred ]] || return 0
    local program=${_psij_argv[_psij_program_at]}
    [[ $program != ./* ]] || command -p chmod u+x -- "$program" 2>/dev/null
    ((${#_psij_folders[@]} == 0)) || command -p mkdir -p -- "${_psij_folders[@]}"
    [[ ! $_psij_tmp || $HOME != "$_psij_batch" ]] || HOME=$_psij_tmp # which is emptied after each row
    # A row's streams gather with the results.
    [[ $_psij_stdout != [0-9]* ]] || _psij_stdout=$_psij_gathered/$_psij_stdout
    [[ $_psij_stderr != [0-9]* ]] || _psij_stderr=$_psij_gathered/$_psij_stderr
}

_psij_main() {
    [[ ! $_psij_pack_size && $_psij_stdout$_psij_stderr != *%psij-job-id%* ]] || _psij_read_job_ad
    _psij_job_id=$_psij_cluster.$_psij_member
    [[ $_psij_pack_size ]] || _psij_prepare "$_psij_job_id"
    _psij_hosts=("$HOSTNAME") _psij_attempt=0
    ((${_CONDOR_NPROCS:-1} == 1)) || _psij_read_job_ad
    [[ ! ${_CONDOR_AssignedGPUs#10000} ]] || export PSIJ_GPUS=$_CONDOR_AssignedGPUs
    if ((${_CONDOR_NPROCS:-1} > 1 && _CONDOR_PROCNO > 0)); then
        # With one process, the other slots are only kept until the first node's exit ends the job.
        [[ $_psij_launcher == multiple ]] || while :; do command -p sleep 3600; done
        _psij_status=0
        _psij_other_node "$_CONDOR_PROCNO"
        _psij_wait "${_psij_rank_pids[@]}"
        exit "$_psij_status"
    fi
    if [[ $_psij_transferred ]]; then
        [[ $_psij_pack_size || ! $_psij_results ]] || _psij_run_and_gather
    elif [[ $_psij_once && ! $_psij_in_steps ]]; then
        # The schedd can miss a start, when the shadow dies before it reports it.
        [[ ! -e $_psij_batch/$_psij_member.started ]] ||
            _psij_fail 1 "It was stopped before its end, and it is not rerunnable." preempted
        _psij_write_once "$_psij_batch/$_psij_member.started" ''
    fi
    _psij_run_job
}
