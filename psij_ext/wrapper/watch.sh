# shellcheck shell=bash disable=SC2154
# One look at the parents of a batch: it lets the batch run, cancels it, or looks again later.
# The scheduler's part defines children_wait, observe, let_run, cancel and look_again.
# `observe` prints "ID PHASE" lines: waiting, running, ok, failed, or dropped (ended unstarted).

children_wait || exit 0

# A condition that was met stays met, even when the scheduler has forgotten the parent.
declare -A met phases
[[ -r $batch/met ]] && while read -r condition; do met[$condition]=1; done <"$batch/met"
open=()
for condition in "${conditions[@]}"; do [[ ${met[$condition]} ]] || open+=("$condition"); done

pending=()
if ((${#open[@]})); then
    seen=$(observe "${open[@]#*:}") || look_again
    while read -r id phase; do [[ $id ]] && phases[$id]=$phase; done <<<"$seen"
fi
for condition in "${open[@]}"; do
    kind=${condition%%:*} parent=${condition#*:}
    case $kind:${phases[$parent]:-lost} in
        after_start:running | after_start:ok | after_start:failed | after_ok:ok | after_not_ok:failed | \
            after_not_ok:dropped | after_any:ok | after_any:failed | after_any:dropped)
            (umask 077 && echo "$condition" >>"$batch/met") 2>/dev/null
            ;;
        *:waiting | *:running) pending+=("$condition") ;;
        *:ok) cancel "Its dependency $kind can never be met: job $parent completed." ;;
        *:failed) cancel "Its dependency $kind can never be met: job $parent did not complete." ;;
        *:dropped) cancel "Its dependency $kind can never be met: job $parent ended without starting." ;;
        *) cancel "Its dependency $kind can never be met: the scheduler no longer knows job $parent." ;;
    esac
done
((${#pending[@]})) && look_again "${pending[@]}"
let_run
