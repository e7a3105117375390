# shellcheck shell=bash disable=SC2154,SC2034
# OAR's part of the wrapper. OAR starts it on the first node, and it reaches the others with remote_shell.

# OAR sets this, and every bash of the job would then read ~/.bashrc over the job's own environment.
unset BASH_ENV

# OAR may submit any job again, and appends to a bare job's output when it does.
_psij_in_steps=1

_psij_node_pids=() _psij_node_inputs=()

# The node's own oarsh, found before the submitter's PATH or the spec's takes over.
if [[ ${_psij_remote_shell[0]} == oarsh ]] && hash oarsh 2>/dev/null; then _psij_remote_shell[0]=${BASH_CMDS[oarsh]}; fi

# oarsub was given stand-ins for the paths and the name, and OAR's variables repeat them. The true ones go in before
# the spec's own environment, which may use or replace them.
_psij_label=$2
_psij_take_label() {
    local name directory
    IFS=: read -r _ name _ directory _ <<<"${_psij_label//%/\\x}"
    printf -v OAR_JOB_NAME %b "$name"
    printf -v OAR_WORKDIR %b "$directory"
    export OAR_JOB_NAME OAR_WORKDIR OAR_O_WORKDIR=$OAR_WORKDIR OAR_WORKING_DIRECTORY=$OAR_WORKDIR
}
_psij_take_label
unset OAR_STDOUT OAR_STDERR

[[ $3 != node ]] || export OAR_JOB_ID=$6

# Some scripts work their task out as OAR_JOB_ID - OAR_ARRAY_ID + 1. To one that reads only the second, it is a name
# that the array's jobs share.
_psij_set_oar_variables() {
    local index=${PSIJ_ARRAY_INDEX:-1}
    [[ ! $_psij_pack ]] || _psij_take_label # each row has its own
    [[ $index != "$OAR_ARRAY_INDEX" ]] || return 0
    export OAR_ARRAY_INDEX=$index OAR_ARRAYINDEX=$index
    [[ $PSIJ_ARRAY_INDEX ]] && _psij_wants 'OAR_ARRAY_?ID' && ! _psij_wants 'OAR_JOB_?ID' && return
    export OAR_ARRAY_ID=$((OAR_JOB_ID - index + 1)) OAR_ARRAYID=$((OAR_JOB_ID - index + 1))
}

_psij_prepare() { # ID: for each program
    _psij_put_id_in_paths "$1"
    _psij_default OAR_STDOUT "$_psij_stdout"
    if [[ $_psij_stderr == '&1' ]]; then
        _psij_default OAR_STDERR "$_psij_stdout"
    else
        _psij_default OAR_STDERR "$_psij_stderr"
    fi
}

_psij_resource_lines() { # HOST
    command -p grep -F " network_address = '$1'" "$OAR_RESOURCE_PROPERTIES_FILE"
}

_psij_read_hosts() {
    local host own=''
    local -A seen
    _psij_hosts=()
    while read -r host; do
        [[ ${seen[$host]} ]] || _psij_hosts+=("$host")
        seen[$host]=1
        [[ $host != "$HOSTNAME" && ${host%%.*} != "${HOSTNAME%%.*}" ]] || own=$host
    done <"$OAR_NODEFILE"
    ((${#_psij_hosts[@]})) || _psij_hosts=("$HOSTNAME")
    # OAR starts the job on the first node by name. Its database may sort names unlike this file, so look for ours.
    [[ $own ]] || return 0
    local others=()
    for host in "${_psij_hosts[@]}"; do [[ $host == "$own" ]] || others+=("$host"); done
    _psij_hosts=("$own" "${others[@]}")
}

# Sets _psij_gpu_words to the assignments that tell a node which GPUs are the job's.
_psij_find_gpus() { # HOST
    local entry gpu ids='' devices='' lines
    _psij_gpu_words=()
    ((${#_psij_gpu_devices[@]})) || return 0
    lines=$(_psij_resource_lines "$1")
    for entry in "${_psij_gpu_devices[@]}"; do
        [[ $entry == "$1"/* ]] || continue
        gpu=${entry#*/}
        [[ $lines == *" $_psij_gpu_property = '${gpu%=*}'"* ]] && ids+=,${gpu%=*} devices+=,${gpu##*=}
    done
    # Where OAR hides the other GPUs, CUDA counts the job's own from 0.
    local device count=0 given=${ids//[^,]/} renumbered=''
    for device in /dev/nvidia[0-9]*; do { true <"$device"; } 2>/dev/null && renumbered+=,$((count++)); done
    ((count == ${#given})) && devices=$renumbered
    _psij_gpu_words=("PSIJ_GPUS=${ids#,}" "CUDA_VISIBLE_DEVICES=${devices#,}")
}

_psij_take_gpus() { # NAME=VALUE...
    local word
    for word; do _psij_default "${word%%=*}" "${word#*=}"; done
}

_psij_start_other_nodes() {
    local node input pipe start
    for ((node = 1; node < ${#_psij_hosts[@]}; node++)); do
        _psij_find_gpus "${_psij_hosts[node]}"
        printf -v start '%q ' /bin/bash "$0" "$_psij_member" "$_psij_label" \
            node "$node" "${#_psij_hosts[@]}" "$OAR_JOB_ID" "${_psij_gpu_words[@]}"
        pipe=$_psij_batch/$_psij_member.$OAR_JOB_ID.$node.pipe
        command -p mkfifo -m 600 "$pipe" || _psij_fail 1 "Cannot make $pipe."
        "${_psij_remote_shell[@]}" "${_psij_hosts[node]}" "$start" <"$pipe" &
        _psij_node_pids+=($!)
        exec {input}>"$pipe"
        _psij_node_inputs+=("$input")
        command -p rm -f "$pipe"
    done
}

_psij_signal_other_nodes() { # SIGNAL
    local input
    for input in "${_psij_node_inputs[@]}"; do (echo "$1" >&"$input") 2>/dev/null; done
}

_psij_await_other_nodes() { _psij_wait "${_psij_node_pids[@]}"; }

_psij_spread_mpi() {
    local host segments=()
    export HYDRA_LAUNCHER=ssh HYDRA_LAUNCHER_EXEC
    HYDRA_LAUNCHER_EXEC=$(type -P -- "${_psij_remote_shell[0]}")
    [[ ! ${_psij_remote_shell[1]} ]] || export HYDRA_LAUNCHER_EXTRA_ARGS="${_psij_remote_shell[*]:1}"
    export OMPI_MCA_plm_rsh_agent="${_psij_remote_shell[*]}" PRTE_MCA_plm_ssh_agent="${_psij_remote_shell[*]}"
    # A segment for each node, as each has its own GPUs.
    for host in "${_psij_hosts[@]}"; do
        _psij_find_gpus "$host"
        segments+=(: -n "$_psij_per_node" ${_psij_gpu_words[0]:+env} "${_psij_gpu_words[@]}" "${_psij_argv[@]}")
    done
    _psij_argv=(mpirun -machinefile "$PSIJ_NODEFILE" "${segments[@]:1}")
}

_psij_run_other_node() { # NODE NODES JOB_ID NAME=VALUE...
    local signal node input
    for ((node = 0; node < $2; node++)); do _psij_hosts[node]=''; done
    _psij_attempt=$3 _psij_status=0
    _psij_take_gpus "${@:4}"
    exec {input}<&0 </dev/null
    _psij_other_node "$1"
    # The first node sends signals by name. When it is gone, so must these processes be.
    {
        while TMOUT='' read -r signal; do kill -s "$signal" "${_psij_rank_pids[@]}"; done
        kill -s KILL "${_psij_rank_pids[@]}"
    } <&"$input" >/dev/null 2>&1 &
    local relay=$!
    disown
    _psij_wait "${_psij_rank_pids[@]}"
    kill -s KILL "$relay" 2>/dev/null
    exit "$_psij_status"
}

# A bare oarresume gets a job past its hold. One with a throttle may only have come before its turn.
_psij_await_gate() {
    local tries=0
    while ((tries < 60 || _psij_is_throttled)); do
        [[ ! -r $_psij_batch/gates ]] || ((++tries))
        [[ $(command -p grep "^$_psij_member " "$_psij_batch/gates") =~ (open|opening)$ ]] && return
        command -p sleep 1 # a shared disk can be slow to show a change
    done
    _psij_fail 1 "It was released before its dependencies were met." dependency
}

# The program inherits a pipe, so the reader at its other end learns at once of the job's end.
_psij_report_progress() {
    local progress=$_psij_batch/progress lifeline
    echo "$_psij_member start" >>"$progress"
    exec {lifeline}> >( (TMOUT='' read -r _; echo "$_psij_member end" >>"$progress") <&0 >/dev/null 2>&1 &)
}

_psij_main() { # LABEL [node NODE NODES JOB_ID ...]
    _psij_job_id=$OAR_JOB_ID
    [[ $_psij_pack_size ]] || _psij_prepare "$OAR_JOB_ID"
    [[ $2 != node ]] || _psij_run_other_node "${@:3}"
    _psij_attempt=$OAR_JOB_ID
    exec </dev/null # OAR's is a spent pipe that belongs to another user
    _psij_without_posix _psij_report_progress
    [[ ! $_psij_is_gated ]] || _psij_await_gate
    _psij_read_hosts
    _psij_find_gpus "${_psij_hosts[0]}"
    _psij_take_gpus "${_psij_gpu_words[@]}"
    _psij_run_job
}
