# shellcheck shell=bash disable=SC2154,SC2034
# For files that were sent to many jobs. They lie once in _psij_sent, and each job has a copy in _psij_folder only while
# it runs. So they take little room, and no job can change what another sees.

# By SIZE TIME/NAME: the whole stamp, which has the file's mode and its number of links too.
declare -A _psij_as_sent
_psij_stamp_format='%s %y|%a %h'

# Sets _psij_sent_names, in which a folder comes before what it holds, and the stamps of the files.
_psij_list_sent() {
    [[ $_psij_listed != "$_psij_sent" ]] || return 0
    local name files=() GLOBIGNORE=
    cd -- "$_psij_sent" 2>/dev/null || return
    shopt -s dotglob nullglob globstar
    _psij_sent_names=(./**/*) _psij_found=() _psij_as_sent=() _psij_listed=$_psij_sent
    shopt -u dotglob nullglob globstar
    for name in "${_psij_sent_names[@]}"; do [[ -d $name ]] || files+=("$name"); done
    _psij_in_portions _psij_stamp "${files[@]}"
    for name in "${_psij_found[@]}"; do _psij_as_sent[${name%%[|/]*}/${name#*/}]=${name%%/*}; done
}

# OAR stops a job with SIGKILL alone. This process is not among the job's children, so it has a moment in which to tidy.
_psij_start_janitor() {
    _psij_in_use=$_psij_batch/${_psij_pack:-$_psij_member}.in-use
    _psij_empty "$_psij_in_use"
    exec 8> >( (
        read -r _
        { IFS= read -rd '' _psij_sent && IFS= read -rd '' _psij_folder && IFS= read -rd '' _psij_draft; } <"$_psij_in_use" &&
            [[ $_psij_sent ]] && _psij_pack='' _psij_tidy
    ) <&0 &>/dev/null &)
}

# The copy is made in a draft, so that a job that is killed leaves no half file for its next start.
_psij_plan_copy() {
    local draft=$_psij_sent.${_psij_batch##*/}.${_psij_pack:-$_psij_member}
    [[ $draft == "$_psij_draft" ]] || { _psij_drop_draft && _psij_draft=$draft && _psij_drop_draft; }
    [[ $_psij_in_use ]] || _psij_start_janitor
    printf '%s\0' "$_psij_sent" "$_psij_folder" "$_psij_draft" 1<>"$_psij_in_use"
}

_psij_drop_draft() { [[ ! -e $_psij_draft ]] || command -p rm -rf -- "$_psij_draft"; }

_psij_fill() {
    local name
    command -p cp -RTu --preserve=mode,timestamps --reflink=auto -- "$_psij_sent" "$_psij_draft" || return
    command -p mv -T -- "$_psij_draft" "$_psij_folder" 2>/dev/null && return
    # What an earlier start has made or changed stays.
    _psij_list_sent || return
    for name in "${_psij_sent_names[@]}"; do
        [[ -e $_psij_folder/$name || -L $_psij_folder/$name || ! -d $_psij_folder/${name%/*} ]] ||
            command -p mv -T -- "$_psij_draft/$name" "$_psij_folder/$name" || return
    done
    _psij_drop_draft
}

_psij_filled_run() {
    [[ ! $_psij_sent ]] || _psij_fill || _psij_fail 1 "Cannot copy the files that were sent into $_psij_folder."
    _psij_first_node
}

_psij_pass_on() { command -p cp -l --parents -- "$@" "$_psij_draft" 2>/dev/null; }

# Removes what is still as it was sent. In a pack, the large files go on to the next row, which then need not copy them.
_psij_tidy() {
    local name files=() folders=() unchanged=() large=() first as_sent
    local -A is_own=([.]=1) # a link in a folder's place may lead to the user's only copy
    _psij_drop_draft
    _psij_list_sent && [[ ! -L $_psij_folder ]] && cd -- "$_psij_folder" 2>/dev/null || return 0
    first=${#_psij_sent_names[@]}
    for name in "${_psij_sent_names[@]}"; do
        [[ ${is_own[${name%/*}]} && ! -L $name ]] || continue
        if [[ -d $name ]]; then is_own[$name]=1 folders[first--]=$name; elif [[ -f $name ]]; then files+=("$name"); fi
    done
    _psij_found=()
    _psij_in_portions _psij_stamp "${files[@]}"
    for name in "${_psij_found[@]}"; do
        as_sent=${_psij_as_sent[${name%%[|/]*}/${name#*/}]}
        [[ ! $as_sent ]] || unchanged+=("${name#*/}")
        [[ "${as_sent% *} 1" != "${name%%/*}" ]] || ((${name%% *} < 1048576)) || large+=("${name#*/}")
    done
    if [[ $_psij_pack && ${large[0]} ]]; then
        _psij_make_folders "$_psij_draft" && _psij_in_portions _psij_pass_on "${large[@]}"
    fi
    _psij_in_portions _psij_remove "${unchanged[@]}" "${folders[@]}" # the folders only if they are empty
    printf '\0' 1<>"$_psij_in_use"
}

_psij_run_with_sent_files() {
    _psij_folder=$_psij_directory
    _psij_catch_signals
    _psij_plan_copy
    _psij_attend _psij_filled_run
    _psij_tidy
    _psij_end_as_program
}
