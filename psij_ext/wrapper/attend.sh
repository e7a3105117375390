# shellcheck shell=bash disable=SC2154,SC2034
# For a wrapper that has work to do at its program's end, and so stays beside it.

_psij_signals=(HUP INT QUIT ABRT USR1 USR2 ALRM TERM TSTP XCPU)
_psij_stop_signals='SIGHUP SIGINT SIGQUIT SIGTERM'

_psij_on_term() { :; }

_psij_forward() { # SIGNAL
    [[ ! $_psij_program ]] || kill -s "$1" "$_psij_program" 2>/dev/null
    [[ $1 != TERM ]] || _psij_on_term
    [[ $_psij_stop_signals != *"SIG$1"* ]] || _psij_stopped=$1
}

_psij_catch_signals() {
    local signal
    _psij_ending=$_psij_batch/$_psij_member.ending
    _psij_empty "$_psij_ending"
    for signal in "${_psij_signals[@]}" $_psij_checkpoint_signal; do
        # shellcheck disable=SC2064
        trap "_psij_forward $signal" "$signal" 2>/dev/null
    done
}

# Adds the process groups of a program and of all below it to `groups`. `timeout`, for one, makes a group of its own.
_psij_find_groups() { # PID
    local file line pid parent group pending=("$1") children=() group_of=()
    for file in /proc/[0-9]*/stat; do
        IFS= read -r line <"$file" || continue
        read -r _ parent group _ <<<"${line##*) }"
        pid=${line%% *} && children[parent]+=" $pid" group_of[pid]=$group
    done
    while ((${#pending[@]})); do
        pid=${pending[0]} && read -ra pending <<<"${pending[*]:1} ${children[pid]}"
        groups[${group_of[pid]:-$pid}]=-${group_of[pid]:-$pid}
    done
}

# One process keeps the time for all the rows, as one for each would cost a short row more than the row itself.
_psij_keep_time() {
    local IFS=' ' program stop_at kill_at stopped groups=() end_of_grace=0
    while command -p sleep 1 && kill -0 $$; do
        read -r program stop_at kill_at <"$_psij_deadlines"
        if [[ "$program $stop_at $kill_at" =~ ^[0-9]+\ [0-9]+\ [0-9]+$ && $stopped != "$program" ]] &&
            ((SECONDS > stop_at || SECONDS >= kill_at)); then
            stopped=$program end_of_grace=$kill_at
            _psij_find_groups "$program"
            kill -s TERM -- "${groups[@]}"
        fi
        ((SECONDS < end_of_grace || ${#groups[@]} == 0)) || { kill -s KILL -- "${groups[@]}"; groups=(); }
    done
}

# These small files are written over in place, since to empty a file makes some disks flush it.
_psij_set_deadlines() { # SECONDS_TO_TERM SECONDS_TO_KILL
    if [[ ! $_psij_timekeeper ]]; then
        _psij_deadlines=${_psij_ending%.*}.deadlines
        _psij_empty "$_psij_deadlines"
        _psij_keep_time &>/dev/null 8>&- 9>&- &
        _psij_timekeeper=$!
        disown $! # or bash would report its end in the job's stderr
        trap 'kill -s KILL -- "-$_psij_timekeeper" 2>/dev/null' EXIT
    fi
    _psij_stop_at=$((SECONDS + $1))
    echo "$_psij_program $_psij_stop_at $((SECONDS + $2))" 1<>"$_psij_deadlines"
}

# Bash tells a signal from an exit code above 128 only in words: by itself on stderr, or else through `jobs`.
# A trap on CHLD cannot ask it, as that can come too late, and can crash bash 4.1 and 4.2.
_psij_await_program() {
    set +o posix # in which `wait` gives a status only once
    while _psij_is_running; do
        wait "$_psij_program"
        _psij_status=$?
        _psij_is_running && continue # asked here too, as bash forgets the job at the loop's end
        if ((_psij_status > 128)) && _psij_end_was_missed "$_psij_program"; then return 0; fi
    done
    wait "$_psij_program"
    _psij_status=$?
}

_psij_is_running() { kill -0 "$_psij_program" || { jobs %1 1<>"$_psij_ending"; false; }; } 2>/dev/null

# Sets _psij_status, and _psij_end to exit, signal or time. What the program leaves running is killed.
_psij_attend() { # FUNCTION [SECONDS]
    _psij_end=exit _psij_stop_at=''
    set -m
    echo 1<>"$_psij_ending"
    ("$1") 8>&- 9>&- &
    _psij_program=$!
    [[ ! $2 ]] || _psij_set_deadlines "$2" $(($2 + 1 + _psij_seconds_to_stop))
    [[ ! $_psij_stopped ]] || _psij_forward "$_psij_stopped"
    { _psij_await_program 2<>"$_psij_ending" || _psij_await_program; } 2>/dev/null # even if the file cannot be opened
    { kill -s KILL -- "-$_psij_program"; disown -a; set +m; } 2>/dev/null
    _psij_program=''
    [[ ! $_psij_stop_at ]] || echo 1<>"$_psij_deadlines"
    local ending
    if [[ $2 ]] && ((SECONDS > _psij_stop_at)); then
        _psij_end='time'
    elif ((_psij_status > 128)) && read -r ending <"$_psij_ending" && [[ $ending && $ending != \[*"$_psij_status"* ]]; then
        _psij_end=signal
    fi
}

_psij_end_by() { # SIGNAL
    ulimit -c 0
    trap - "$1"
    kill -s "$1" $$
} 2>/dev/null

_psij_end_as_program() {
    [[ $_psij_end != signal ]] || _psij_end_by $((_psij_status - 128))
    exit "$_psij_status"
}

# To tell the files that a program made from those that it was given.

_psij_in_portions() { # FUNCTION WORD...
    local function=$1
    shift
    while (($# > 200)); do
        "$function" "${@:1:200}" || return
        shift 200
    done
    (($# == 0)) || "$function" "$@"
}

# Adds STAMP/FILE to _psij_found for each. A stamp has the form that _psij_stamp_format gives, and starts with the size.
_psij_stamp() { # FILE...
    local stamps path number=0
    _psij_stat=${_psij_stat:-$(command -pv stat)} # `command` itself would cost a second process
    mapfile -t stamps <<<"$(TZ=UTC0 exec 2>/dev/null "$_psij_stat" -L -c "$_psij_stamp_format" -- "$@")"
    ((${#stamps[@]} == $#)) || stamps=()
    for path; do _psij_found+=("${stamps[number++]:-0 $RANDOM$RANDOM}/$path"); done # one with no stamp counts as changed
}

_psij_make_folders() { command -p mkdir -p -- "$@"; }
_psij_remove() { command -p rm -df -- "$@" 2>/dev/null || true; }
