#!/bin/bash
# Installs what the tests need, starts the real schedulers, and runs tox.
#   scripts/test.sh [--full] [PYTEST_ARGUMENT...]     --full adds the long runs, all sites, HTCondor 25 and Python 3.9
#   scripts/test.sh --benchmarks [ARGUMENT...]        runs benchmarks/run.py on the same test bed
# With TESTBED_OAR_BIN=DIR it starts no OAR, and tests the one whose commands are in DIR.
# With TESTBED_OOD_CORE=DIR the tests of Open OnDemand's adapters use the checkout of ood_core in DIR.
set -euo pipefail
CHECKOUT=$(cd "$(dirname "$0")/.." && pwd)
# shellcheck source=testbed/common.sh
. "$CHECKOUT/testbed/common.sh"
# shellcheck source=testbed/htcondor-sites.sh
. "$CHECKOUT/testbed/htcondor-sites.sh"
OTHER_USER=psijother
PACKAGES=(python3-venv git patchelf openssh-client openssh-server mpich libmpich-dev gcc libc6-dev)
command -v node >/dev/null || PACKAGES+=(nodejs)
PACKAGES+=(ruby rubocop rsync r-cran-batchtools r-cran-future.batchtools r-cran-jsonlite r-cran-lintr)

mode=
case ${1:-} in
    --full | --benchmarks) mode=$1 && shift ;;
    -h | --help) sed -n '2,6s/^# //p' "$0" && exit ;;
esac

history=
second_pass=
own_clusters=() fault_servers=()
left_out=()
leave_out() {
    [ "${CI:-}" != true ] || die "Cannot test $1"
    left_out+=("$1")
}

announce() {
    say "This run will change the machine"
    echo "- keep HTCondor, apptainer, Python environments and a copy of the checkout in $STATE"
    is_root || return 0
    echo "- install Debian packages: ${PACKAGES[*]}"
    echo "- add the users $TEST_USER and $OTHER_USER, and let the first log in as the second, on loopback"
    if [ -z "${TESTBED_OAR_BIN:-}" ]; then
        echo "- install PostgreSQL and OAR, rewrite /etc/oar, make OAR's database, and start and stop both, on loopback"
        echo "- add OAR 2.6 beside it, with setuid programs, an account, a database and folders that are all named o26"
    fi
    echo "Use root on a throwaway machine only."
    if [ -t 0 ] && [ "${CI:-}" != true ]; then echo "Ctrl-C within 5 s to stop." && sleep 5; fi
}

start_cluster() { # SCRIPT FAULTS
    local cluster=$CHECKOUT/testbed/$1
    own_clusters+=("$cluster")
    # A run that was killed has left it up.
    { "$cluster" down && "$cluster" up; } </dev/null >>"$STATE/oar.log" 2>&1 || return
    "$cluster" serve "$2" "$TEST_USER" "$OTHER_USER" </dev/null >>"$STATE/oar.log" 2>&1 &
    fault_servers+=($!)
}

start_oar() {
    [ -x /usr/sbin/oar-server ] || apt-get update -qq
    : >"$STATE/oar.log"
    start_cluster oar-cluster "$STATE/oar-faults"
}

# shellcheck disable=SC2317,SC2329
stop_daemons() {
    local cluster
    close_other_account
    ((${#fault_servers[@]} == 0)) || kill "${fault_servers[@]}" || true
    for cluster in "${own_clusters[@]}"; do "$cluster" down >>"$STATE/oar.log" 2>&1 || true; done
}

oldest_python() {
    if as_user python3.9 -c '' 2>/dev/null; then
        as_user sh -c 'command -v python3.9'
    elif [ -x "$STATE/python3.9/bin/python3.9" ] ||
        micromamba create -q -y --always-copy -p "$STATE/python3.9" -c conda-forge python=3.9 pip >&2; then
        echo "$STATE/python3.9/bin/python3.9"
    else
        return 1
    fi
}

# The upgrade test installs the releases from git, and the copy of the checkout has no .git.
bundle_history() { # FILE
    [ "$(git -C "$CHECKOUT" rev-parse --is-shallow-repository)" = false ] &&
        git -C "$CHECKOUT" bundle create --quiet "$1" HEAD
}

tox() { # HTCONDOR OAR ARGUMENT...
    as_user env TESTBED_HTCONDOR="$1" TESTBED_OAR="$2" TESTBED_OAR26="${2:+${oar26:-}}" \
        TESTBED_CONTAINERS="${containers:-}" TESTBED_OTHER_ACCOUNT="${other_account:-}" \
        TESTBED_HISTORY="$history" TESTBED_SECOND_PASS="$second_pass" TESTBED_OOD_CORE="$ood_core" \
        "$STATE/tox/bin/tox" run --workdir "$STATE/environments" "${@:3}"
}

if [ -n "${TESTBED_OAR_BIN:-}" ]; then
    [ -x "$TESTBED_OAR_BIN/oarsub" ] || die "TESTBED_OAR_BIN must name the folder that has oarsub."
    TESTBED_OAR_BIN=$(cd "$TESTBED_OAR_BIN" && pwd)
fi
ood_core=
if [ -n "${TESTBED_OOD_CORE:-}" ]; then
    [ -e "$TESTBED_OOD_CORE/lib/ood_core.rb" ] || die "TESTBED_OOD_CORE must name a checkout of ood_core."
    ood_core=$(cd "$TESTBED_OOD_CORE" && pwd)
fi
announce
make_state
trap stop_daemons EXIT
if is_root; then
    add_user "$TEST_USER"
    add_user "$OTHER_USER"
    check_state_is_reachable
    ! command -v apt-get >/dev/null || install_packages "${PACKAGES[@]}"
fi
[ -z "$ood_core" ] || as_user test -r "$ood_core/lib/ood_core.rb" || die "The user $TEST_USER cannot read $ood_core."

copy_checkout "$STATE/checkout"
make_venv "$STATE/tox" tox
cd "$STATE/checkout"
user_folder "$STATE/environments"
# While the schedulers start. If it fails, the run below tries again and shows why.
tox "" "" --notest -e "$([ "$mode" = --benchmarks ] && echo benchmarks || echo lint,tests)" &>/dev/null &
installer=$!

say "Starting the schedulers"
htcondor=$(fetch_htcondor trixie) || leave_out "HTCondor: apt could not fetch it"
oar=
if [ -n "${TESTBED_OAR_BIN:-}" ]; then
    echo "Using the OAR whose commands are in $TESTBED_OAR_BIN"
elif ! is_root; then
    leave_out "OAR: its server needs root"
elif start_oar; then
    oar=$STATE/oar-faults oar26=$STATE/oar26-faults
    start_cluster oar26-cluster "$oar26" ||
        { leave_out "OAR 2.6: it did not start; see $STATE/oar.log" && oar26=; }
else
    leave_out "OAR: it did not start; see $STATE/oar.log"
fi
[ -x /usr/sbin/sshd ] || leave_out "ssh: openssh-server is not installed"
as_user ruby -e '' 2>/dev/null || leave_out "the Open OnDemand adapter: ruby is not installed"
as_user rubocop --version &>/dev/null || leave_out "the style of the Ruby code: rubocop is not installed"
as_user Rscript -e 'library(batchtools); library(future.batchtools); library(jsonlite); library(lintr)' &>/dev/null ||
    leave_out "the functions for batchtools: R with batchtools, future.batchtools, jsonlite and lintr is not installed"
if ! as_user unshare -Ur true 2>/dev/null; then
    left_out+=("containers: this kernel gives users no namespaces, which apptainer needs")
elif [ "$mode" != --benchmarks ]; then
    containers=$(prepare_containers) || leave_out "containers: micromamba could not install apptainer, or no image was made"
fi
if ! is_root; then
    leave_out "HTCondor's nodes under another account: they need root"
else
    other_account=$(open_other_account "$OTHER_USER") || leave_out "HTCondor's nodes under another account: sshd failed"
fi
wait "$installer" || true

status=0
if [ "$mode" = --benchmarks ]; then
    tox "$htcondor" "$oar" -e benchmarks -- "$@" || status=1
elif [ "$mode" = --full ]; then
    history=$STATE/history.bundle
    bundle_history "$history" || { leave_out "the upgrade: it needs a git clone with its whole history" && history=; }
    tox "$htcondor" "$oar" -e lint,tests -- --full "$@" || status=1
    # The second pass crosses the two other versions, and leaves out the long runs.
    second_pass=1
    newest=$(fetch_htcondor forky) || { leave_out "HTCondor 25: apt could not fetch it" && newest=$htcondor; }
    if python=$(oldest_python); then
        tox "$newest" "$oar" -e py39 --discover "$python" -- "$@" || status=1
    else
        leave_out "Python 3.9: install python3.9 or micromamba"
        tox "$newest" "" -e tests -- "$@" || status=1
    fi
else
    tox "$htcondor" "$oar" -e lint,tests -- "$@" || status=1
fi

if ((${#left_out[@]})); then
    say "Left out"
    printf -- '- %s\n' "${left_out[@]}"
fi
exit "$status"
