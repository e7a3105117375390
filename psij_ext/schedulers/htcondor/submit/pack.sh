# shellcheck shell=bash disable=SC2154,SC2034
# HTCondor's part of a pack. Each row gets what HTCondor gives each job: an empty TMPDIR, and with file transfer a
# scratch directory that has only its own inputs. Its results gather in numbered folders, one for each of _psij_places.

_psij_begin_pack() {
    _psij_scratch=${_CONDOR_SCRATCH_DIR:-$PWD} _psij_tmp=''
    if [[ $_CONDOR_SCRATCH_DIR ]] && _psij_make_folders "$_psij_scratch/.psij/tmp"; then
        _psij_tmp=$_psij_scratch/.psij/tmp
        export {TMPDIR,TMP,TEMP,_CONDOR_SCRATCH_DIR}="$_psij_tmp"
    fi
    [[ $_psij_transferred ]] || { _psij_open_tally "$_psij_batch" here; return; }
    # When one file cannot be sent back, HTCondor holds the job, and still sends the rest and the tally.
    local tally=psij-ext-$_psij_pack.tally holds='(TransferOutput|DownloadFile|UploadFile)Error = [0-9]+'
    if [[ $(<"$_CONDOR_JOB_AD") =~ $holds && $(<"$tally") != "after ${BASH_REMATCH[0]}"$'\n'* ]]; then
        echo "after ${BASH_REMATCH[0]}" >|"$tally"
    fi
    _psij_open_tally "$_psij_scratch" away
    _psij_rows_file=$_psij_scratch/psij-ext-rows-$_psij_pack.sh
    export _CONDOR_SCRATCH_DIR=$_psij_batch/row
    _psij_gathered=$_psij_scratch/$_psij_results
}

_psij_add_common() { # FOLDER/
    local path
    for path in "$1"*; do
        if [[ ${is_own[x$path]} || $path == psij-ext-* || $path -ef /tmp || $path/tmp -ef /var/tmp ]]; then
            :
        elif [[ ${is_own[x$path/]} ]]; then
            _psij_add_common "$path/"
        else
            _psij_is_no_result "$path" || _psij_common+=("$path")
        fi
    done
}

# The rows' file calls it, with the inputs that only some rows have.
_psij_list_common_inputs() { # PATH...
    local path GLOBIGNORE=
    local -A is_own
    for path; do
        is_own[x$path]=1
        while [[ $path == */* ]]; do path=${path%/*} && is_own[x$path/]=1; done
    done
    _psij_common=()
    shopt -s dotglob nullglob
    _psij_add_common ''
    shopt -u dotglob nullglob
}

_psij_copy_to_row() { command -p cp -R --preserve=mode,timestamps --reflink=auto --parents -- "$@" "$_psij_batch/row"; }

_psij_enter_row() {
    cd -- "$_psij_scratch" || return
    if [[ $_psij_originals ]]; then
        command -p cp -RT --preserve=mode,timestamps --reflink=auto -- "$_psij_originals" "$_psij_batch/row"
    else
        _psij_make_folders "$_psij_batch/row"
    fi && _psij_in_portions _psij_copy_to_row "${_psij_common[@]}" "${_psij_own_inputs[@]}" && cd -- "$_psij_batch/row"
}

_psij_before_row() {
    local entry
    [[ $_psij_transferred ]] || return 0
    if ! _psij_enter_row; then
        _psij_record_last_ends
        _psij_member=$_psij_pack
        _psij_fail 1 "Cannot copy a row's inputs on the node." node
    fi
    _psij_notes=$_psij_gathered/$_psij_note_place/$_psij_member _psij_inputs=()
    [[ -d ${_psij_notes%/*} ]] || _psij_make_folders "${_psij_notes%/*}"
    # The note of an earlier start has been sent back, where this one replaces it.
    [[ ! ${_psij_begun_before[_psij_member]} ]] || echo "$_psij_member" >>"$_psij_notes"
    _psij_scan
    for entry in "${_psij_found[@]}"; do _psij_inputs[x$entry]=1; done
}

# The tally names each file that comes back, so that a reader can see whether it has.
_psij_gather_row() {
    local entry entries=() streams=() stream path
    cd -- "$_psij_batch/row" && _psij_gather "$_psij_gathered/$_psij_folder" || return
    for entry in "${_psij_made[@]}"; do entries+=("${entry%%/*}/$_psij_folder/${entry#*/}"); done
    cd -- "$_psij_gathered" || return
    for stream in "${_psij_streams[@]//"%psij-job-id%"/$_psij_row_id}"; do [[ ! -s $stream ]] || streams+=("$stream"); done
    _psij_found=()
    _psij_in_portions _psij_stamp "${streams[@]}"
    for entry in "${entries[@]}" "${_psij_found[@]}"; do
        stream=${entry#*/}
        path=${_psij_places[${stream%%/*}]}/${stream#*/} path=${path//%/%25}
        _psij_add_to_tally "$_psij_member file ${entry%% *} ${path//$'\n'/%0A}"
    done
    [[ $_psij_originals ]] || _psij_list_made
}

_psij_after_row() {
    if [[ $_psij_transferred ]]; then
        if ! _psij_gather_row && ((_psij_status == 0)); then
            (_psij_fail 1 "Its results could not all be sent back." exit)
            _psij_status=1
        fi
        cd -- "$_psij_scratch" && _psij_remove_all "$_psij_batch/row"
        _psij_notes=$_psij_scratch/$_psij_returned_note
    fi
    [[ $_psij_tmp ]] || return 0
    if compgen -G "$_psij_tmp/*" >/dev/null || compgen -G "$_psij_tmp/.[!.]*" >/dev/null || [[ ! -d $_psij_tmp ]]; then
        _psij_remove_all "$_psij_tmp"
        _psij_make_folders "$_psij_tmp"
    fi
}

_psij_remove_all() { command -p rm -rf -- "$1" 2>/dev/null || { command -p chmod -R u+rwx -- "$1" && command -p rm -rf -- "$1"; }; }
