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

# A worker of multiprocessing runs the file that the main module names, so it is given a stub which does the same.
_psij_name_script() {
    [[ -d ${_psij_script_path%/*}/ ]] || return
    _psij_run=(-c 'def start():
    import os, sys
    stored, sys.argv[:] = sys.argv[1], sys.argv[2:]
    globals().update(__file__=os.path.abspath(sys.argv[0])); del globals()["start"]
    if not sys.path[0]: sys.path[0] = os.path.dirname(os.path.realpath(__file__))
    with open(stored, "rb") as file: text = file.read()
    import linecache
    path, main = __file__, sys.modules["__main__"]
    linecache.cache[path] = (len(text), None, text.decode(errors="replace").splitlines(True), path)
    def file_to_run(_):
        if sys._getframe(1).f_globals.get("__name__") != "multiprocessing.spawn": return path
        with open("%s.%s.%d" % (stored, os.uname()[1], os.getpid()), "a") as stub:
            if not stub.tell(): stub.write("__file__ = %a; exec(compile(%a, __file__, \"exec\"))" % (path, text))
        return stub.name
    main.__class__ = type("module", (type(main),), {"__file__": property(file_to_run)})
    return compile(text, path, "exec")
exec(start())' "$_psij_script" "$_psij_script_path")
}

_psij_set_script_apart() {
    local copy=$_psij_script.apart/${_psij_script_path##*/}
    (umask 077 && command -p mkdir -p -- "${copy%/*}") || return
    _psij_write_once "$copy" "$(<"$_psij_script")"$'\n'
    command -p chmod u+x -- "$copy" && _psij_run=("$copy")
}

_psij_require_unedited() { # WHEN
    local text why="The script $_psij_script_path needs its own file, name and folder"
    [[ -e $_psij_script_path ]] || _psij_fail 1 "$why, and the node lacks that file: give it to --send."
    text=$(command -p tr -d '\r' <"$_psij_script_path") # the stored text has no BOM and no CRLF
    [[ ${text#$'\xef\xbb\xbf'} == "$(command -p tr -d '\r' <"$_psij_script")" ]] ||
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
