# shellcheck shell=bash disable=SC2154,SC1090
# The part of the wrapper that every job shares. Tools are run with `command -p`, as PATH is the user's.

_psij_rank_pids=() _psij_notes=$_psij_batch/notes

_psij_fail() { # CODE WORDS [CAUSE]
    trap - EXIT
    (umask 077 && printf '%s [%s] %s\n' "$_psij_member" "${3:-start}" "${2//$'\n'/ }" >>"$_psij_notes") 2>/dev/null
    printf 'psij-ext: %s\n' "$2" >&2
    exit "$1"
}

# A note from an earlier start would be taken for this one's.
_psij_retract_note() {
    [[ -s $_psij_notes ]] && command -p grep -q "^$_psij_member " "$_psij_notes" && echo "$_psij_member" >>"$_psij_notes"
} 2>/dev/null

# The job's environment may have POSIXLY_CORRECT, with which bash before 5.1 has no >(...).
_psij_without_posix() { # FUNCTION
    [[ ! -o posix ]] || { local POSIXLY_CORRECT && set +o posix; }
    "$1"
}

_psij_default() { # NAME VALUE: for what the allocation may have set already
    [[ -n ${!1+set} ]] || export "$1=$2"
}

# HTCondor gives a job none of these. Bash's own PATH is not exported, and has the current directory in it.
_psij_own_login() {
    [[ $(declare -p PATH 2>/dev/null) == 'declare -x'* ]] || export PATH=/usr/local/bin:/usr/bin:/bin
    if [[ -O ~ && ! $_psij_transferred ]]; then _psij_default HOME ~; else _psij_default HOME "$_psij_batch"; fi
    [[ $USER ]] || { USER=$(command -p id -un 2>/dev/null) && export USER; }
    _psij_default LOGNAME "$USER"
}

# The scheduler's own numbers count the jobs of our batch. A script must get those of the user's array.
_psij_name_task() {
    local name
    _psij_set_oar_variables
    [[ $PSIJ_ARRAY_INDEX ]] || return 0
    for name in OAR_ARRAY_INDEX OAR_ARRAYINDEX $_psij_wanted; do
        [[ $name == OAR_* && $name != OAR_ARRAY*INDEX ]] || export "$name=$PSIJ_ARRAY_INDEX"
    done
}

_psij_set_oar_walltime() { # SECONDS
    export OAR_JOB_WALLTIME_SECONDS=$1 OAR_JOB_WALLTIME=$(($1 / 3600)):$(($1 / 60 % 60)):$(($1 % 60))
}

_psij_wants() { [[ " $_psij_wanted " =~ \ ($1)\  ]]; } # PATTERN: whether the script names such a variable

_psij_write_once() { # PATH TEXT: many jobs may share the file
    [[ -e $1 ]] && return
    local draft=$1.$HOSTNAME.$$
    (umask 077 && printf %s "$2" >"$draft" && command -p mv -f -- "$draft" "$1") ||
        _psij_fail 1 "Cannot write $1."
}

_psij_empty() { # PATH
    _psij_umask=${_psij_umask:-$(umask)}
    [[ $1 != "$_psij_batch"/* ]] || umask 077
    { true >|"$1"; } 2>/dev/null || _psij_fail 1 "Cannot write the output file $1."
    umask "$_psij_umask"
}

_psij_begin_stream() { # PATH: if other jobs append to it too, the submit has emptied it
    local shared
    [[ -d ${1%/*}/ ]] || command -p mkdir -p -- "${1%/*}" 2>/dev/null
    for shared in "${_psij_shared_outputs[@]}"; do
        [[ $1 == "$shared" ]] || continue
        { true >>"$1"; } 2>/dev/null || _psij_fail 1 "Cannot write the output file $1."
        return
    done
    _psij_empty "$1"
}

_psij_put_id_in_paths() { # JOB_ID
    _psij_stdout=${_psij_stdout//"%psij-job-id%"/$1} _psij_stderr=${_psij_stderr//"%psij-job-id%"/$1}
}

# A scheduler's part sets _psij_in_steps for a job that may be started again to go on with its work.
_psij_begin_output() {
    local begun=$_psij_batch/$_psij_member.begun
    [[ ! $_psij_in_steps || ! -e $begun ]] || return 0
    [[ ! $_psij_stdout ]] || _psij_begin_stream "$_psij_stdout"
    [[ ! $_psij_stderr || $_psij_stderr == '&1' ]] || _psij_begin_stream "$_psij_stderr"
    [[ ! $_psij_in_steps ]] || _psij_empty "$begun"
}

# Both streams append, so that they, and many processes, can share one file.
_psij_open_streams() {
    if [[ $_psij_stdout ]]; then exec >>"$_psij_stdout"; fi
    if [[ $_psij_stderr == '&1' ]]; then
        exec 2>&1
    elif [[ $_psij_stderr ]]; then
        exec 2>>"$_psij_stderr"
    fi
}

_psij_enter_directory() {
    [[ ! $_psij_directory ]] || cd -- "$_psij_directory" 2>/dev/null ||
        _psij_fail 1 "Cannot enter the directory $_psij_directory."
}

_psij_check_program() { # NAME
    local line
    if [[ $1 != */* ]]; then
        type -P -- "$1" >/dev/null || _psij_fail 127 "The program $1 was not found on PATH."
    elif [[ ! -e $1 ]]; then
        _psij_fail 127 "The program $1 was not found."
    elif [[ -d $1 || ! -x $1 ]]; then
        _psij_fail 126 "The program $1 is not executable."
    elif read -r -n 256 line 2>/dev/null <"$1"; [[ $line == '#!'*$'\r' ]]; then
        _psij_fail 126 "The program $1 has Windows line endings: convert it with dos2unix."
    fi
}

_psij_write_nodefile() {
    local host lines='' count
    for host in "${_psij_hosts[@]}"; do
        for ((count = 0; count < _psij_per_node; count++)); do lines+=$host$'\n'; done
    done
    if ((${#_psij_hosts[@]} == 1)); then
        export PSIJ_NODEFILE=$_psij_batch/nodes.${_psij_hosts[0]}.$_psij_per_node
    else
        export PSIJ_NODEFILE=$_psij_batch/$_psij_member.$_psij_attempt.nodes
    fi
    _psij_write_once "$PSIJ_NODEFILE" "$lines"
}

# pre_launch runs on the first node alone; the others are given what it changed.
_psij_exports() {
    local _psij_name
    for _psij_name in $(compgen -e); do
        [[ $_psij_name == _ ]] || printf 'export %s=%q\n' "$_psij_name" "${!_psij_name}"
    done
}

_psij_share_changes() { # EXPORTS_BEFORE
    local line changes=''
    while IFS= read -r line; do
        [[ $'\n'$1$'\n' == *$'\n'"$line"$'\n'* ]] || changes+=$line$'\n'
    done <<<"$(_psij_exports)"
    _psij_write_once "$_psij_batch/$_psij_member.$_psij_attempt.exports" "$changes$(printf 'cd %q' "$PWD")"
}

_psij_start() { # COMMAND...
    # Without the trap line, bash makes a background process deaf to INT and QUIT.
    if [[ $_psij_stdin ]]; then
        (trap - INT QUIT && exec -- "$@" <"$_psij_stdin") &
    else
        (trap - INT QUIT && exec -- "$@") <&0 &
    fi
    _psij_rank_pids+=($!)
}

_psij_start_ranks() { # NODE
    local rank
    export _PSI_J_PROCESS_COUNT=$((${#_psij_hosts[@]} * _psij_per_node))
    for ((rank = 0; rank < _psij_per_node; rank++)); do
        export PSIJ_RANK=$(($1 * _psij_per_node + rank))
        export _PSI_J_PROCESS_INDEX_=$((PSIJ_RANK + 1))
        _psij_start "${_psij_argv[@]}"
    done
}

_psij_pass_signal() { # SIGNAL
    _psij_signalled=1
    kill -s "$1" "${_psij_rank_pids[@]}" 2>/dev/null
    _psij_signal_other_nodes "$1"
}

_psij_pass_signals() {
    local signal
    for signal in HUP INT QUIT TERM USR1 USR2 $_psij_checkpoint_signal; do
        # shellcheck disable=SC2064
        trap "_psij_pass_signal $signal" "$signal" 2>/dev/null
    done
}

# Bash misses an end that comes just as a trapped signal cuts `wait` short, and another `wait` could last for ever.
# Most likely the signal went to both processes, so it stands for that end.
_psij_end_was_missed() { # PID
    ! kill -0 "$1" 2>/dev/null && [[ $'\n'$(jobs -pr)$'\n' == *$'\n'$1$'\n'* ]]
}

_psij_wait() { # PID...: the first failure is kept in _psij_status
    local pid status
    for pid; do
        while _psij_signalled='' && wait "$pid" 2>/dev/null; status=$? && [[ $_psij_signalled ]] && ((status > 128)); do
            ! _psij_end_was_missed "$pid" || break # otherwise, waiting again gives the real status
        done
        ((_psij_status)) || _psij_status=$status
    done
    [[ ! $_psij_stand_in ]] || command -p rm -f -- "$_psij_stand_in"
}

_psij_other_node() { # NUMBER
    local exports=$_psij_batch/$_psij_member.$_psij_attempt.exports
    until [[ -e $exports ]]; do command -p sleep 0.5; done
    export PSIJ_NODEFILE=${exports%.exports}.nodes
    source "$exports" || _psij_fail 1 "Node $1 cannot enter the job's directory."
    _psij_open_streams
    _psij_check_program "${_psij_argv[0]}"
    [[ ! ${_psij_script_ways[0]} ]] || _psij_place_script
    _psij_pass_signals
    _psij_start_ranks "$1"
}

_psij_first_node() {
    _psij_retract_note
    _psij_enter_directory
    _psij_begin_output
    _psij_open_streams
    [[ ! $_psij_stdin || -r $_psij_stdin ]] || _psij_fail 1 "Cannot read the input file $_psij_stdin."
    _psij_write_nodefile

    local _psij_spread='' _psij_before=''
    [[ $_psij_launcher == multiple ]] && ((${#_psij_hosts[@]} > 1)) && _psij_spread=1 _psij_before=$(_psij_exports)
    if [[ $_psij_pre_launch ]]; then
        trap '_psij_fail $(($? ? $? : 1)) "pre_launch ($_psij_pre_launch) failed."' EXIT
        set -e
        source "$_psij_pre_launch"
        set +euo pipefail
        trap - EXIT
    fi
    _psij_check_program "${_psij_argv[_psij_program_at]}"
    [[ $_psij_launcher != mpirun ]] || _psij_check_program mpirun
    [[ ! ${_psij_script_ways[0]} ]] || _psij_place_script

    case $_psij_launcher in
        mpirun)
            if ((${#_psij_hosts[@]} > 1)); then
                _psij_spread_mpi
            else
                _psij_argv=(mpirun -n "$_psij_per_node" "${_psij_argv[@]}")
            fi
            ;;
        psij) exec 7>&1 >/dev/null ;; # Its launchers print a marker, so the program's stdout goes round them.
    esac
    if [[ $_psij_launcher != multiple && ! $_psij_post_launch$_psij_stand_in$_psij_guards_script ]]; then
        # Becoming the program lets the scheduler see its signals, and send it its own.
        [[ ! $_psij_stdin ]] || exec <"$_psij_stdin"
        exec -- "${_psij_argv[@]}"
    fi

    _psij_status=0
    _psij_pass_signals
    if [[ $_psij_spread ]]; then
        _psij_share_changes "$_psij_before"
        _psij_start_other_nodes
    fi
    if [[ $_psij_launcher == multiple ]]; then _psij_start_ranks 0; else _psij_start "${_psij_argv[@]}"; fi
    _psij_wait "${_psij_rank_pids[@]}"
    [[ ! $_psij_spread ]] || _psij_await_other_nodes
    # A script may tidy itself away.
    [[ ! $_psij_guards_script || ! -e $_psij_script_path ]] || ((_psij_status)) ||
        _psij_require_unedited 'while it ran, so the edit may have run'

    if [[ $_psij_post_launch ]]; then
        trap '_psij_after_post_launch $?' EXIT
        set -e
        source "$_psij_post_launch"
        exit 0
    fi
    exit "$_psij_status"
}

_psij_run_job() {
    [[ ! $_psij_pack_size ]] || _psij_run_pack
    [[ ! $_psij_sent ]] || _psij_run_with_sent_files
    _psij_first_node
}

_psij_after_post_launch() { # STATUS
    set +e
    ((_psij_status)) && exit "$_psij_status"
    (($1 == 0)) || _psij_fail "$1" "post_launch ($_psij_post_launch) failed." exit
}

_psij_save_script() { # NAME TEXT
    _psij_script=$_psij_batch/$1
    _psij_write_once "$_psij_script" "$2"
}
