# shellcheck shell=bash disable=SC2154,SC2034,SC1090
# Runs the rows of a pack in turn, each as its own job would run, and keeps the tally that store/tally.py reads.
# A scheduler's part may replace the first three functions.

_psij_begin_pack() { _psij_open_tally "$_psij_batch" here; }
_psij_before_row() { :; }
_psij_after_row() { :; }

_psij_open_tally() { # FOLDER PLACE
    local member word cause
    _psij_rows_file=$1/psij-ext-$_psij_pack.sh _psij_tally=$1/psij-ext-$_psij_pack.tally
    while read -r member word _ _ cause; do
        [[ $word != start || ! $member =~ ^[0-9]+$ ]] || _psij_begun_before[10#$member]=1
        [[ $word != end || ! $cause =~ ^(completed|exit|signal|time)$ ]] || _psij_ends[10#$member]=$cause
    done 2>/dev/null <"$_psij_tally"
    _psij_add_to_tally '' "$2" # the empty line closes one that was cut short
}

# A row whose end went unrecorded would be run again, so no other starts.
_psij_add_to_tally() { # LINE...
    printf '%s\n' "$@" 2>/dev/null >>"$_psij_tally" && return
    _psij_member=$_psij_pack
    _psij_fail 1 "Cannot write $_psij_tally." node
}

# A scheduler kills a job's processes one by one, the newest first, and a row that loses a child can seem to end by itself.
# So an end goes into the tally only once the job has outlived it.
_psij_outlive() { until command -p sleep 0.5; do :; done; }

# It runs beside the rows, so that none waits for that. A signal that stops all of the job's processes stops it too.
_psij_record_ends() {
    local line lines TMOUT=
    exec &>/dev/null
    # shellcheck disable=SC2086
    trap '' "${_psij_signals[@]}" $_psij_checkpoint_signal
    trap - HUP INT QUIT TERM
    while read -r line; do
        lines=("$line")
        while read -t 0 && read -r line; do lines+=("$line"); done
        _psij_outlive
        printf '%s\n' "${lines[@]}" >>"$_psij_tally"
    done
}

# It repeats them all, as the recorder may have failed.
_psij_record_last_ends() {
    ((${#_psij_new_ends[@]})) || return 0
    _psij_outlive
    [[ ! $_psij_stopped ]] || kill -0 "$_psij_recorder" 2>/dev/null || _psij_end_by "$_psij_stopped"
    _psij_add_to_tally '' "${_psij_new_ends[@]}"
}

_psij_row_program() {
    _psij_take_row
    if [[ $_psij_limit && $OAR_JOB_WALLTIME_SECONDS ]]; then _psij_set_oar_walltime "$_psij_limit"; fi
    _psij_prepare "$_psij_row_id"
    [[ $_psij_launcher != multiple ]] || ((${#_psij_hosts[@]} == 1)) ||
        _psij_fail 1 "A row of a pack cannot start processes on other nodes."
    _psij_filled_run
}

_psij_row() {
    [[ ! $_psij_stopped && ! ${_psij_ends[_psij_member]} ]] || return 0
    _psij_row_id=${_psij_job_id}_$_psij_index
    _psij_add_to_tally "$_psij_member start $((_psij_epoch + SECONDS)) $_psij_job_id"
    [[ ! $_psij_sent ]] || _psij_plan_copy
    _psij_before_row
    _psij_attend _psij_row_program "$_psij_limit"
    # A scheduler that stops the job may reach the row a moment before it reaches the wrapper.
    [[ $_psij_stopped || $_psij_end == time || ! $_psij_status =~ ^(137|143)$ ]] || command -p sleep 1
    local is_cut_short=$_psij_stopped
    [[ ! $_psij_sent ]] || _psij_tidy
    _psij_after_row
    [[ ! $is_cut_short ]] || return 0
    [[ $_psij_end$_psij_status != exit0 ]] || _psij_end=completed
    local line="$_psij_member end $((_psij_epoch + SECONDS)) $_psij_status $_psij_end"
    _psij_new_ends+=("$line")
    echo "$line" 2>/dev/null >&9
    _psij_ends[_psij_member]=$_psij_end
}

_psij_run_pack() {
    _psij_pack=$_psij_member _psij_ends=() _psij_new_ends=() _psij_begun_before=()
    _psij_epoch=$(($(command -p date +%s) - SECONDS))
    _psij_catch_signals
    _psij_begin_pack
    exec 9> >(_psij_record_ends)
    _psij_recorder=$!
    trap : PIPE
    source "$_psij_rows_file"
    _psij_member=$_psij_pack
    _psij_drop_draft
    _psij_record_last_ends
    local end left=$_psij_pack_size
    for end in "${_psij_ends[@]}"; do [[ $end != completed ]] || ((left--)); done
    ((left)) || exit 0
    [[ ! $_psij_stopped ]] || _psij_end_by "$_psij_stopped"
    _psij_fail 1 "$left of its $_psij_pack_size rows did not complete." exit
}
