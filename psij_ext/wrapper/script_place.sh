# shellcheck shell=bash disable=SC2154,SC2034
# The part of the wrapper for a script that cares where it is. script_place.py explains the ways.

_psij_script_is_unchanged() { command -p cmp -s -- "$_psij_script" "$_psij_script_path"; }

# Each way sets the words that the interpreter is given, and any that go before it.
# shellcheck disable=SC2016
_psij_shadow_script() {
    local path=$_psij_script_path rest
    [[ -d ${path%/*}/ ]] || return
    [[ $path != /* ]] || printf -v path %s "$(printf '../%.0s' {1..32})" "${path#/}"
    _psij_root=$_psij_script.shadow rest=$path
    while [[ $rest == *../* ]]; do _psij_root+=/d rest=${rest#*../}; done
    (umask 077 && command -p mkdir -p -- "$_psij_root/${path%/*}") || return
    _psij_write_once "$_psij_root/$path" \
        'cd -- "$_psij_back" || exit; unset _psij_back _psij_text _psij_root OLDPWD; '"$(<"$_psij_script")"$'\n'
    _psij_lead=(/bin/bash --norc -c 'export _psij_back=$PWD; cd -- "$0" && exec "$@"' "$_psij_root") _psij_run=("$path")
}

# At its first level, `bash -c` would take itself for a command of ssh's, and read .bashrc in place of the profile.
_psij_run_as() { # PATH CODE: the code is given the stored text's path, and the shadow's folder
    [[ -d ${_psij_script_path%/*}/ ]] || return
    _psij_lead=(/usr/bin/env SHLVL=1 "_psij_text=$_psij_script" "_psij_root=$_psij_root") _psij_run=(-c "$2" "$1")
}

# A worker of multiprocessing runs the file that the main module names, so that names a stub which does the same.
_psij_name_script() {
    [[ -d ${_psij_script_path%/*}/ ]] || return
    _psij_run=(-c 'def start():
    import os, sys
    stored, sys.argv[:] = sys.argv[1], sys.argv[2:]
    globals().update(__file__=os.path.abspath(sys.argv[0])); del globals()["start"]
    if not sys.path[0]: sys.path[0] = os.path.dirname(os.path.realpath(__file__))
    with open(stored, "rb") as file: text = file.read()
    if b"multiprocessing" in text or b"ProcessPool" in text:
        import tempfile
        handle, stub = tempfile.mkstemp(".py", dir=os.path.dirname(stored))
        with open(handle, "w") as file:
            file.write("__file__ = %a; exec(compile(open(%a, \"rb\").read(), %a, \"exec\"))" % (__file__, stored, stored))
        main = sys.modules["__main__"]
        main.__class__ = type("module", (type(main),), {"__file__": property(lambda _: stub)})
    return compile(text, stored, "exec")
exec(start())' "$_psij_script" "$_psij_script_path")
}

_psij_set_script_apart() {
    local copy=$_psij_script.apart/${_psij_script_path##*/}
    (umask 077 && command -p mkdir -p -- "${copy%/*}") || return
    _psij_write_once "$copy" "$(<"$_psij_script")"$'\n'
    command -p chmod u+x -- "$copy" && _psij_run=("$copy")
}

_psij_require_unedited() { # WHEN
    _psij_script_is_unchanged && return
    local why="The script $_psij_script_path needs its own file, name and folder"
    [[ -e $_psij_script_path ]] || _psij_fail 1 "$why, and the node lacks that file: give it to --send."
    _psij_fail 1 "$why, and that file was edited $1: submit it again."
}

_psij_copy_script() { # PATH: beside this file
    local copy=${1%/*}/.psij-$HOSTNAME-$$-${1##*/}
    { command -p cp -- "$_psij_script" "$copy" && command -p chmod u+x -- "$copy"; } 2>/dev/null || return
    _psij_run=("$copy") _psij_stand_in=$copy
    [[ $copy == /* ]] || _psij_stand_in=$PWD/$copy
}

# shellcheck disable=SC2016
_psij_place_script() {
    local way='' at=$_psij_program_at path=$_psij_script_path _psij_lead=() _psij_run=() _psij_root=''
    local forget='unset _psij_text _psij_root'
    for way in "${_psij_script_ways[@]}"; do
        case $way in
            shadow) _psij_shadow_script ;;
            itself) _psij_script_is_unchanged && _psij_run=("$path") ;;
            sourced) _psij_script_is_unchanged && _psij_run_as "$path" "$forget"'; . "$0"' ;;
            sourced-shadow) _psij_shadow_script && _psij_run_as "${_psij_run[0]}" '_psij_back=$PWD; cd "$_psij_root" && . "$0"' ;;
            evaluated) _psij_run_as "$path" 'eval "'"$forget"'; $(command -p cat "$_psij_text"; echo; echo exit)"' ;;
            named) _psij_name_script ;;
            copy) _psij_copy_script "$path" ;;
            apart) _psij_set_script_apart ;;
            unedited) ! _psij_require_unedited 'while the job waited' ;;
            unedited-to-the-end) _psij_require_unedited 'while the job waited' && _psij_guards_script=1 && false ;;
            copy-at-target) _psij_copy_script "$(command -p readlink -f -- "$path" || echo "$path")" ;;
        esac && break
    done
    if ((${#_psij_run[@]})); then
        until [[ ${_psij_argv[at]} == "$_psij_script" ]]; do ((++at)); done
        _psij_argv=("${_psij_argv[@]:0:at}" "${_psij_run[@]}" "${_psij_argv[@]:at+1}")
        _psij_argv=("${_psij_argv[@]:0:_psij_program_at}" "${_psij_lead[@]}" "${_psij_argv[@]:_psij_program_at}")
    elif [[ $way && $_psij_has_neighbours ]]; then
        _psij_fail 1 "The script uses files beside it, and the node cannot run it in ${path%/*}: give them to --send."
    fi
}
