# shellcheck shell=bash disable=SC2154,SC2034
# With file transfer, HTCondor by itself brings back no folder. So the wrapper stays beside the program, and at its end
# gathers all that is new or changed into one folder, which the submit file names as the output.

_psij_walk() { # FOLDER/
    local path
    for path in "$1"*; do
        case $path in
            .psij | "$_psij_results" | _condor_* | .condor_* | .docker_* | .chirp.config | .starter.log*) continue ;;
            .job.ad | .machine.ad | .update.ad* | .execution_overlay.ad) continue ;;
        esac
        if [[ -f $path ]]; then
            # HTCondor renews these as the job runs.
            [[ $path -ef $X509_USER_PROXY || $path -ef ${KRB5CCNAME#FILE:} || $path -ef $BEARER_TOKEN_FILE ]] ||
                files+=("$path")
        elif [[ -d $path && ! -L $path && ! $path -ef /tmp && ! $path -ef /var/tmp ]]; then
            _psij_found+=("folder/$path")
            _psij_walk "$path/"
        fi
    done
}

_psij_stamp() { # FILE...
    local stamps path number=0
    mapfile -t stamps <<<"$(command -p stat -L -c '%i %s %y' -- "$@" 2>/dev/null)"
    ((${#stamps[@]} == $#)) || stamps=()
    for path; do _psij_found+=("${stamps[number++]:-$RANDOM$RANDOM}/$path"); done # one with no stamp counts as changed
}

_psij_in_portions() { # FUNCTION WORD...
    local function=$1
    shift
    while (($# > 200)); do
        "$function" "${@:1:200}" || return
        shift 200
    done
    (($# == 0)) || "$function" "$@"
}

# Sets _psij_found to STAMP/PATH for all that is in the scratch directory.
_psij_scan() {
    local files=() GLOBIGNORE=
    _psij_found=()
    shopt -s dotglob nullglob
    _psij_walk ''
    shopt -u dotglob nullglob
    _psij_in_portions _psij_stamp "${files[@]}"
}

# A job that goes on after a checkpoint starts again in this directory, or in a new one that has the gathered folder.
_psij_note_inputs() {
    local entry name noted=$_psij_batch/inputs
    if [[ ! -e $noted ]]; then
        _psij_scan
        printf '%s\0' "${_psij_found[@]}" >"$noted"
        [[ ! $_psij_gathers ]] || command -p cp -Rlf "$_psij_results/." . 2>/dev/null
        command -p rm -f psij-ext.made psij-ext.note
    fi
    while IFS= read -rd '' entry; do
        for name in "${_psij_checkpoint_files[@]}"; do [[ ${entry#*/}/ != "${name%/}"/* ]] || continue 2; done
        _psij_inputs[x$entry]=1
    done <"$noted"
    command -p rm -rf "$_psij_results" && command -p mkdir "$_psij_results"
}

_psij_make_folders() { command -p mkdir -p -- "$@"; }
_psij_remove() { command -p rm -f -- "$@" 2>/dev/null || true; }
_psij_link() {
    command -p cp -Llf --parents -- "$@" "$_psij_results" 2>/dev/null ||
        command -p cp -L --remove-destination --parents -- "$@" "$_psij_results"
}

_psij_gather() {
    local entry made=() folders=("$_psij_results")
    _psij_scan
    for entry in "${_psij_found[@]}"; do
        [[ ! ${_psij_inputs[x$entry]} ]] || continue
        if [[ $entry == folder/* ]]; then folders+=("$_psij_results/${entry#*/}"); else made+=("${entry#*/}"); fi
    done
    if [[ ! $_psij_gathers ]]; then
        [[ ${made[*]} != */* ]] && return
        echo "psij-ext: HTCondor sends no folder to output_destination: pack it, or set transfer_output_files." >&2
        return 1
    fi
    _psij_in_portions _psij_make_folders "${folders[@]}" && _psij_in_portions _psij_link "${made[@]}" || return
    ((${#made[@]} == 0)) || (umask 077 && printf '%s\0' "${made[@]}" >"$_psij_results/psij-ext.made")
    # HTCondor would count each file twice against the job's disk.
    [[ $_psij_in_steps ]] || _psij_in_portions _psij_remove "${made[@]}"
}

# When its time to vacate is up, HTCondor kills the wrapper too, and brings nothing back.
_psij_leave_time_to_gather() {
    local name value
    [[ ! $_psij_in_steps ]] || return 0
    while read -r name _ value; do
        [[ $name == JobMaxVacateTime && $value =~ ^[0-9]+$ ]] || continue
        (command -p sleep $((value > 30 ? value - 10 : value * 2 / 3)) && kill -s KILL -- "-$_psij_program") &>/dev/null &
        _psij_timers+=("-$!")
        disown $! # or bash would report its end in the job's stderr
    done 2>/dev/null <"$_CONDOR_JOB_AD"
}

_psij_forward() { # SIGNAL
    kill -s "$1" "$_psij_program" 2>/dev/null
    [[ $1 != TERM ]] || _psij_leave_time_to_gather
}

# Ends as the program did. Only `jobs` tells a signal from an exit code above 128, and only until the job is forgotten.
_psij_supervise() { # FUNCTION
    local -A _psij_inputs
    local signal status ending _psij_timers=() signals=(HUP INT QUIT ABRT USR1 USR2 ALRM TERM TSTP XCPU)
    _psij_note_inputs
    set -m
    trap '{ jobs %1 >>"$_psij_batch/ending"; } 2>/dev/null' CHLD
    : >|"$_psij_batch/ending"
    ("$1") &
    _psij_program=$!
    # shellcheck disable=SC2064
    for signal in "${signals[@]}"; do trap "_psij_forward $signal" "$signal"; done
    while kill -0 "$_psij_program"; do wait "$_psij_program"; done 2>/dev/null
    wait "$_psij_program" 2>/dev/null
    status=$?
    { trap - CHLD && kill -s KILL -- "-$_psij_program" "${_psij_timers[@]}"; set +m; } 2>/dev/null
    mapfile -t ending 2>/dev/null <"$_psij_batch/ending"
    _psij_gather || ((status)) || _psij_fail 1 "Its results could not all be sent back." exit
    if ((status > 128 && ${#ending[@]})) && [[ ${ending[*]} != *"$status"* ]]; then
        ulimit -c 0
        trap - "${signals[@]}"
        kill -n $((status - 128)) $$
    fi
    exit "$status"
}
