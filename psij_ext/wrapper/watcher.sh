# shellcheck shell=bash disable=SC2154
# Starts the watcher. The last line of this file is a copy of psij-ext, so an upgrade cannot change it as it runs.
#   run ARGUMENT...    runs it, and starts it again if it is killed or crashes
#   detach             does the same in the background

load='
import base64, runpy, sys, tempfile
archive = tempfile.TemporaryFile()
archive.write(base64.b64decode(sys.stdin.read()))
archive.flush()
runpy.run_path("/proc/self/fd/%d" % archive.fileno(), run_name="__main__")
'
umask 077
PATH=${PATH:+$PATH:}/usr/bin:/bin
unset PSIJ_EXT_DEBUG TMPDIR
for python in "${pythons[@]}" ''; do
    [[ $python ]] || exit "$no_python"
    "$python" -IS -c 'import sys, zlib; sys.exit(sys.version_info < (3, 9))' 2>/dev/null && break
done

# Read as a whole, so that the disk may go away meanwhile. It exits with 0, as HTCondor delays a job that did not.
supervise() {
    local packed pause=0 since=0
    packed=$(tail -n 1 -- "$0")
    cd / || exit
    true >>"$log" && exec 2>>"$log"
    until "$python" -IS -c "$load" "$0" "$@" <<<"$packed"; do
        ((pause = SECONDS - since > 20 || !pause ? 1 : pause * 2, pause < 1000)) || break
        sleep "$pause"
        since=$SECONDS
    done
    exit 0
}

[[ $1 == detach ]] || supervise "${@:2}"
setsid /bin/bash "$0" run </dev/null >/dev/null 2>&1 &
exit 0
