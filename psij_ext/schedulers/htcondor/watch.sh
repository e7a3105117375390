# shellcheck shell=bash disable=SC2154
# HTCondor's part of the watcher: a local-universe job, which the schedd starts again until it exits 0.

look_again() { exit 75; }

children_wait() {
    local found
    found=$(condor_q "${own_schedd[@]}" -allusers -constraint "$children" -af ProcId) || look_again
    [[ $found ]]
}

let_run() {
    condor_qedit "${own_schedd[@]}" -constraint "$children" PsijReady true || look_again
    condor_reschedule "${own_schedd[@]}"
    exit 0
}

cancel() {
    condor_rm "${own_schedd[@]}" -reason "$1" -constraint "$children" || look_again
    exit 0
}

started='(JobStatus == 2 || (NumJobStarts ?: 0) > 0)'
phase="ifThenElse(JobStatus == 4, ifThenElse(ExitCode =?= 0 && ExitBySignal =!= true, \"ok\", \"failed\"),
    ifThenElse(JobStatus == 3, ifThenElse($started, \"failed\", \"dropped\"),
    ifThenElse($started, \"running\", \"waiting\")))"

# In the queue, a removed job may still be running.
stopping='JobStatus == 3 && isUndefined(JobFinishedHookDone) && (!isUndefined(RemoteHost) || member(LastJobStatus ?: 0, {2, 6, 7}))'

observe_schedd() { # SCHEDD JOB...
    local suffix=${1:+@$1} where=() job seen missing making entry checked=$phase
    [[ $1 ]] && where=("${pool[@]}" -name "$1")
    for entry in "${newest_parents[@]}"; do
        # A job that was submitted after all the parents only has the id of one.
        [[ ${entry%=*} != "$1" ]] || checked="ifThenElse(QDate > ${entry##*=}, \"lost\", $phase)"
    done
    shift
    local name=(-af "strcat(ClusterId, \".\", ProcId, \"$suffix\")")
    # shellcheck disable=SC2046
    seen=$(condor_q "${where[@]}" -allusers $(printf '%s\n' "${@%.*}" | sort -u) \
        "${name[@]}" "ifThenElse($stopping, \"running\", $checked)") || return
    note_missing "$@"
    if ((${#missing[@]})); then
        if ! seen+=$'\n'$(condor_history "${where[@]}" "${missing[@]}" -match ${#missing[@]} "${name[@]}" "$checked" 2>&1); then
            [[ ${seen,,} =~ no\ history\ file|history\ is\ (unset|not\ defined) ]] || return
        fi
        note_missing "${missing[@]}"
    fi
    if ((${#missing[@]})); then
        # A cluster that is still making its jobs may not have got to this one.
        making=$(condor_q "${where[@]}" -allusers -factory -constraint '(JobMaterializePaused ?: 0) < 2' -af ClusterId) || return
        for job in "${missing[@]}"; do
            [[ $'\n'$making$'\n' != *$'\n'${job%.*}$'\n'* ]] || seen+=$'\n'"$job$suffix waiting"
        done
    fi
    for job in "${missing[@]}"; do
        [[ -r $index/${job%.*}$suffix ]] || continue
        seen+=$'\n'$(condor_history -userlog "$(<"$index/${job%.*}$suffix")"/*events.log "$job" "${name[@]}" "$phase")
    done
    echo "$seen"
}

note_missing() { # JOB...
    local job
    missing=()
    for job; do [[ $'\n'$seen == *$'\n'"$job$suffix "* ]] || missing+=("$job"); done
}

observe() { # ID...
    local id schedd
    local -A jobs
    for id in $(printf '%s\n' "$@" | sort -u); do jobs[s${id#"${id%%@*}"}]+=" ${id%%@*}"; done
    for schedd in "${!jobs[@]}"; do
        # shellcheck disable=SC2086
        observe_schedd "${schedd:2}" ${jobs[$schedd]} || return
    done
}
