# shellcheck shell=bash disable=SC2154,SC2119,SC2120
# OAR's part of the watcher: a one-core job that submits its own successor while it has to wait.

umask 077
until=${1:-$(($(date +%s) + 60))}

# oarstat fails only in an outage, which the watcher sits out.
about() { # OPTION ID...
    local id selection=() tries
    for id in "${@:2}"; do selection+=(-j "$id"); done
    for ((tries = 0; tries < 200; tries++)); do
        oarstat "$1" -J "${selection[@]}" && return
        sleep 2
    done
    return 1
}

children_wait() {
    local states
    [[ ! -e $batch/dismissed ]] || exit 0
    states=$(about -s "${children[@]}") || look_again
    mapfile -t on_hold < <(grep -oE '"[0-9]+" ?: "Hold"' <<<"$states" | grep -oE '[0-9]+')
    ((${#on_hold[@]}))
}

let_run() {
    local id tries free
    : >"$batch/go"
    for ((tries = 0; tries < 100; tries++)); do
        free=()
        for id in "${on_hold[@]}"; do [[ -e $batch/held/$id ]] || free+=("$id"); done
        ((${#free[@]})) || break
        ((tries % 10)) || oarresume "${free[@]}"
        sleep 0.2
        children_wait
    done
    rm -f "$batch/waiting"
    exit 0
}

cancel() {
    local id
    for id in "${on_hold[@]}"; do echo "id:$id $1"; done >>"$batch/notes"
    oardel "${on_hold[@]}"
    exit 0
}

read_phases() {
    awk '
        function close_job() {
            if (!id) return
            if (state == "Terminated") print id, (code == "0" ? "ok" : "failed")
            else if (state == "Error") print id, (stop + 0 ? "failed" : "dropped")
            else print id, (state ~ /Running|Finishing|Suspended|Resuming/ ? "running" : "waiting")
        }
        { line = $0; gsub(/[ ",]/, "", line); split(line, pair, ":") }
        line ~ /^[0-9]+:[{]$/ && !/^     / { close_job(); id = pair[1]; state = code = stop = "" }
        /^         / { next }
        pair[1] == "state" { state = pair[2] }
        pair[1] == "exit_code" { code = pair[2] }
        pair[1] == "stopTime" || pair[1] == "stop_time" { stop = pair[2] }
        END { close_job() }'
}

observe() { # ID...
    local records id phase newer
    records=$(about -f "$@") || return
    while read -r id phase; do
        if [[ $phase == failed || $phase == dropped ]]; then
            [[ $settled ]] || sleep 1.5 # OAR notes a resubmission just after the end
            settled=1
            newer=$(about -e "$id" | grep -i resubmit | grep -oE '(new id =|=>) (\(\(0, ..\), )?[0-9]+' |
                grep -oE '[0-9]+$' | head -1)
            if [[ $newer ]]; then
                phase=$(observe "$newer") || return
                phase=${phase#* }
                echo "$newer" >"$batch/resubmitted"
            fi
        fi
        echo "$id $phase"
    done < <(read_phases <<<"$records")
}

# A successor that only needs its parents' ends costs nothing until then. Otherwise it has to poll:
# for a start, for the first of several failures, or on OAR 3, where `-a` can wait for ever.
look_again() { # PENDING...
    local condition when=() now age tries
    now=$(date +%s) age=$((now - born))
    for condition; do
        [[ $condition == after_any:* || ($# == 1 && $condition != after_start:*) ]] || { when=(); break; }
        when+=(-a "${condition#*:}")
    done
    [[ ! -e $batch/resubmitted && $(oarstat -V) == *': 2.'* ]] || when=()
    if ((${#when[@]} == 0)); then
        ((age > 600 || now > until)) || { sleep 4 && exec /bin/bash "$0" "$until"; }
        ((age <= 600)) || when=(-t "postpone=$(date -d "@$((now + (age < 6000 ? age / 20 : 300)))" '+%F %T')")
    fi
    for ((tries = 0; tries < 30; tries++)); do
        if [[ $(oarsub "${options[@]}" "${when[@]}" "$again") =~ OAR_JOB_ID=\ ?([1-9][0-9]*) ]]; then
            echo "${BASH_REMATCH[1]}" >"$batch/watcher"
            [[ ! -e $batch/dismissed ]] || oardel "${BASH_REMATCH[1]}" # too late for `delete` to have seen it
            exit 0
        fi
        sleep 5
    done
    cancel "Its dependencies cannot be watched: oarsub fails on the node $HOSTNAME."
}

if ! type -P "${tool_paths[@]}" >/dev/null; then
    echo "The watcher of its dependencies needs OAR's commands on the node $HOSTNAME." >"$batch/stuck"
    exit 1
fi
