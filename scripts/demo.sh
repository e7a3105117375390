#!/bin/bash
# Runs a job through PSI/J and through the scripts: on this machine's HTCondor, or else on a private pool.
# shellcheck disable=SC2016
set -euo pipefail
CHECKOUT=$(cd "$(dirname "$0")/.." && pwd)
# shellcheck source=testbed/common.sh
. "$CHECKOUT/testbed/common.sh"
DEMO=$STATE/demo

say "Setting up in $STATE"
make_state
if is_root; then
    echo "HTCondor takes no jobs from root, so the demo runs as the user $TEST_USER, whom it adds if need be."
    add_user "$TEST_USER"
    check_state_is_reachable
    ! command -v apt-get >/dev/null || install_packages python3-venv patchelf
fi
user_folder "$DEMO"
copy_checkout "$DEMO/checkout"
make_venv "$DEMO/venv" "$DEMO/checkout"
as_user "$DEMO/venv/bin/pip" install --quiet --force-reinstall --no-deps "$DEMO/checkout" 2>/dev/null

# A real pool's nodes share the home directory, if anything.
enter='cd "$HOME"'
if ! as_user timeout 30 condor_q &>/dev/null; then
    say "No HTCondor answers here: starting a private pool on loopback"
    prefix=$(fetch_htcondor trixie) ||
        die "Cannot fetch HTCondor with apt. Install HTCondor 23 or later (https://htcondor.org), start it, and run this again."
    pool() { as_user env PREFIX="$prefix" "$DEMO/checkout/testbed/htcondor-pool" "$1" "$DEMO/pool" </dev/null; }
    trap 'pool down && say "The pool is stopped"' EXIT
    pool up
    as_user tee "$DEMO/settings.ini" >/dev/null <<<$'[htcondor]\nwork_directory = '"$DEMO/work"
    printf -v enter 'cd %q && . pool/env && export PSIJ_EXT_CONFIG=$PWD/settings.ini' "$DEMO"
fi

show() { # COMMAND
    printf '\n$ %s\n' "$1"
    as_user bash -c "$enter && PATH=\$1/venv/bin:\$PATH && copy=\$1/checkout && $1" bash "$DEMO"
}

say "Through PSI/J"
show 'python "$copy/examples/hello.py" htcondor'

say "Through the scripts"
submitted=$(show 'python "$copy/scripts/submit.py" --executor htcondor -- echo Hello from a script')
echo "$submitted"
id=$(grep -oE '[0-9]+\.[0-9]+' <<<"${submitted##*native_id}")
show "psij-ext wait --executor htcondor --id $id --follow --format table"
show "python \"\$copy/scripts/get_info.py\" --executor htcondor --id $id | python -m json.tool"
show "psij-ext logs --executor htcondor --id $id"
