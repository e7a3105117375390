# shellcheck shell=bash disable=SC2154,SC2034
# With file transfer, HTCondor by itself brings back no folder. So the wrapper stays beside the program, and at its end
# gathers all that is new or changed into one folder, which the submit file names as the output.

declare -A _psij_inputs
_psij_stamp_format='%s %y %i'

_psij_is_no_result() { # PATH
    case $1 in
        .psij | "$_psij_results" | _condor_* | .condor_* | .docker_* | .chirp.config | .starter.log*) ;;
        .job.ad | .machine.ad | .update.ad* | .execution_overlay.ad) ;;
        *) return 1 ;;
    esac
}

_psij_walk() { # FOLDER/
    local path
    for path in "$1"*; do
        ! _psij_is_no_result "$path" || continue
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

_psij_link() {
    command -p cp -Llf --parents -- "$@" "$target" 2>/dev/null ||
        command -p cp -L --remove-destination --parents -- "$@" "$target"
}

# Sets _psij_made to STAMP/PATH for each file that it takes.
_psij_gather() { # FOLDER
    local entry target=$1 made=() folders=("$1")
    _psij_made=()
    _psij_scan
    for entry in "${_psij_found[@]}"; do
        [[ ! ${_psij_inputs[x$entry]} ]] || continue
        if [[ $entry == folder/* ]]; then folders+=("$target/${entry#*/}"); else _psij_made+=("$entry"); fi
    done
    made=("${_psij_made[@]#*/}")
    if [[ ! $_psij_gathers ]]; then
        [[ ${made[*]} != */* ]] && return
        echo "psij-ext: HTCondor sends no folder to output_destination: pack it, or set transfer_output_files." >&2
        return 1
    fi
    { [[ ${#folders[@]} == 1 && (-d $target || ! ${made[0]}) ]] || _psij_in_portions _psij_make_folders "${folders[@]}"; } &&
        _psij_in_portions _psij_link "${made[@]}"
}

_psij_list_made() { # for the job's children
    ((${#_psij_made[@]} == 0)) || (umask 077 && printf '%s\0' "${_psij_made[@]#*/}" >>"$_psij_gathered/psij-ext.made")
}

# When its time to vacate is up, HTCondor kills the wrapper too, and brings nothing back.
_psij_on_term() {
    local name value
    [[ $_psij_program && ! $_psij_in_steps && ! $_psij_stopped ]] || return 0
    while read -r name _ value; do
        [[ $name == JobMaxVacateTime && $value =~ ^[0-9]+$ ]] || continue
        _psij_set_deadlines "$value" $((value > 30 ? value - 10 : value * 2 / 3))
    done 2>/dev/null <"$_CONDOR_JOB_AD"
}

_psij_run_and_gather() {
    _psij_gathered=$_psij_results
    _psij_note_inputs
    _psij_catch_signals
    _psij_attend _psij_first_node
    if ! _psij_gather "$_psij_results"; then
        ((_psij_status)) || _psij_fail 1 "Its results could not all be sent back." exit
    elif [[ $_psij_gathers ]]; then
        _psij_list_made
        # HTCondor would count each file twice against the job's disk.
        [[ $_psij_in_steps ]] || _psij_in_portions _psij_remove "${_psij_made[@]#*/}"
    fi
    _psij_end_as_program
}
