# shellcheck shell=bash disable=SC2154,SC2034
# For files that were sent to many jobs. They lie once in _psij_sent, and each job has a copy in _psij_folder only while
# it runs. So they take little room, and no job can change what another sees.

# By SIZE TIME/NAME: the file's mode.
declare -A _psij_as_sent
_psij_stamp_format='%s %y|%a|%h|%z'

# Sets _psij_sent_names, in which a folder comes before what it holds, and the stamps of the files.
_psij_list_sent() {
    [[ $_psij_listed != "$_psij_sent" ]] || return 0
    local name mode files=() GLOBIGNORE=
    cd -- "$_psij_sent" 2>/dev/null || return
    shopt -s dotglob nullglob globstar
    _psij_sent_names=(./**/*) _psij_found=() _psij_as_sent=() _psij_listed=$_psij_sent
    shopt -u dotglob nullglob globstar
    for name in "${_psij_sent_names[@]}"; do [[ -d $name ]] || files+=("$name"); done
    _psij_in_portions _psij_stamp "${files[@]}"
    for name in "${_psij_found[@]}"; do
        mode=${name#*|}
        _psij_as_sent[${name%%[|/]*}/${name#*/}]=${mode%%|*}
    done
}

# OAR stops a job with SIGKILL alone. This process is not among the job's children, so it has a moment in which to tidy.
_psij_start_janitor() {
    _psij_in_use=$_psij_batch/${_psij_pack:-$_psij_member}.in-use
    _psij_empty "$_psij_in_use"
    exec 8> >( (
        TMOUT='' read -r _
        { IFS= read -rd '' _psij_sent && IFS= read -rd '' _psij_folder && IFS= read -rd '' _psij_draft; } <"$_psij_in_use" &&
            [[ $_psij_sent ]] && _psij_pack='' _psij_tidy
    ) <&0 &>/dev/null &)
}

# The copy is made in a draft, so that a job that is killed leaves no half file for its next start.
_psij_plan_copy() {
    local draft=$_psij_sent.${_psij_batch##*/}.${_psij_pack:-$_psij_member}
    [[ $draft == "$_psij_draft" ]] || { _psij_drop_draft && _psij_draft=$draft && _psij_drop_draft; }
    [[ $_psij_in_use ]] || _psij_without_posix _psij_start_janitor
    _psij_note_in_use
}

_psij_note_in_use() { printf '%s\0' "$_psij_sent" "$_psij_folder" "$_psij_draft" 1<>"$_psij_in_use"; }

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
    [[ ! $_psij_sent ]] || { _psij_fill && _psij_note_in_use; } ||
        _psij_fail 1 "Cannot copy the files that were sent into $_psij_folder."
    _psij_first_node
}

_psij_pass_on() { command -p cp -l --parents -- "$@" "$_psij_draft" 2>/dev/null; }

_psij_find_links() { # FOLDER
    local path
    for path in "$1"/*; do
        if [[ -L $path ]]; then links+=("$path"); elif [[ -d $path ]]; then _psij_find_links "$path"; fi
    done
}

_psij_keep_targets() { # LINK...
    local path home
    { IFS= read -rd '' home && while IFS= read -rd '' path; do
        [[ $path != "$home"/* ]] || is_wanted[.${path#"$home"}]=1
    done; } < <(command -p realpath -mz -- . "$@" 2>/dev/null)
}

# Sets `files` and `folders` to those that were sent, apart from what a link of the job's leads to or has replaced.
_psij_list_copies() {
    local name links=() first=${#_psij_sent_names[@]} GLOBIGNORE=
    local -A is_wanted is_own=([.]=1)
    shopt -s dotglob
    _psij_find_links .
    shopt -u dotglob
    _psij_in_portions _psij_keep_targets "${links[@]}"
    for name in "${_psij_sent_names[@]}"; do
        [[ ${is_own[${name%/*}]} && ! -L $name && ! ${is_wanted[$name]} ]] || continue
        if [[ -d $name ]]; then is_own[$name]=1 folders[first--]=$name; elif [[ -f $name ]]; then files+=("$name"); fi
    done
}

_psij_has_sent_content() { # NAME
    local sum
    sum=$(command -p sha256sum <"$1") && [[ $sum == "$(command -p sha256sum <"$_psij_sent/$1")" ]]
} 2>/dev/null

# Removes what is still as it was sent. In a pack, the large files go on to the next row, which then need not copy them.
_psij_tidy() {
    local entry stamp mode touched filled files=() folders=() unchanged=() large=()
    _psij_drop_draft
    _psij_list_sent && [[ ! -L $_psij_folder ]] && cd -- "$_psij_folder" 2>/dev/null || return 0
    _psij_list_copies
    _psij_found=()
    _psij_in_portions _psij_stamp "$_psij_in_use" "${files[@]}"
    filled=${_psij_found[0]%%/*} filled=${filled##*|}
    for entry in "${_psij_found[@]:1}"; do
        stamp=${entry%%/*} touched=${stamp##*|}
        mode=${_psij_as_sent[${stamp%%|*}/${entry#*/}]}
        # A program can keep a file's size and time, but not hide that it has touched it.
        [[ $mode ]] || continue
        [[ ! $touched > $filled ]] || _psij_has_sent_content "${entry#*/}" || continue
        unchanged+=("${entry#*/}")
        [[ $stamp != *"|$mode|1|"* ]] || ((${stamp%% *} < 1048576)) || large+=("${entry#*/}")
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
