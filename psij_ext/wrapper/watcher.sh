# shellcheck shell=bash disable=SC2154
# Starts the watcher. The last line of this file is a copy of psij-ext, so an upgrade cannot change it as it runs.
#   run ARGUMENT...    becomes the watcher
#   detach             leaves it running in the background, and starts it again if it is killed

load='
import base64, runpy, sys, tempfile
with open(sys.argv[1], "rb") as program:
    packed = base64.b64decode(program.read().split()[-1])
archive = tempfile.TemporaryFile()
archive.write(packed)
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
log=$(dirname -- "$0")/log

case $1 in
    run)
        exec "$python" -IS -c "$load" "$0" "${@:2}" 2>>"$log"
        ;;
    detach)
        cd / || exit
        setsid /bin/bash "$0" supervise </dev/null >/dev/null 2>&1 &
        ;;
    supervise)
        for ((pause = 1; pause < 1000; pause *= 2)); do
            SECONDS=0
            /bin/bash "$0" run && break
            (($? != second_watcher)) && [[ -e $0 ]] || break
            ((SECONDS < 20)) || pause=1
            sleep "$pause"
        done
        ;;
esac
exit 0
