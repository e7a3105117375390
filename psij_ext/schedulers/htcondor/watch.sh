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

observe_schedd() { # SCHEDD JOB...
    local suffix=${1:+@$1} where=() job seen missing
    [[ $1 ]] && where=("${pool[@]}" -name "$1")
    shift
    local format=(-af "strcat(ClusterId, \".\", ProcId, \"$suffix\")" "$phase")
    # shellcheck disable=SC2046
    seen=$(condor_q "${where[@]}" -allusers $(printf '%s\n' "${@%.*}" | sort -u) "${format[@]}") || return
    note_missing "$@"
    if ((${#missing[@]})); then
        if ! seen+=$'\n'$(condor_history "${where[@]}" "${missing[@]}" -match ${#missing[@]} "${format[@]}" 2>&1); then
            [[ ${seen,,} =~ no\ history\ file|history\ is\ (unset|not\ defined)|no\ such\ file ]] || return
        fi
        note_missing "${missing[@]}"
    fi
    for job in "${missing[@]}"; do
        [[ -r $index/${job%.*}$suffix ]] || continue
        seen+=$'\n'$(condor_history -userlog "$(<"$index/${job%.*}$suffix")"/*events.log "$job" "${format[@]}")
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
