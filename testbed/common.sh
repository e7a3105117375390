# shellcheck shell=bash
# What scripts/test.sh and scripts/demo.sh share. They set CHECKOUT first.

# Outside the checkout, which the ordinary user that runs the jobs may be unable to read.
STATE=${PSIJ_EXT_TESTBED:-/var/tmp/psij-ext-testbed$([ "$(id -u)" = 0 ] || echo "-$(id -un)")}
[[ $STATE == /* ]] || STATE=$PWD/$STATE
TEST_USER=psijtest
PYTHON=$(PATH=/usr/bin:$PATH command -v python3)

is_root() { [ "$(id -u)" = 0 ]; }
say() { printf '\n== %s\n' "$*"; }
die() { printf '%s\n' "$*" >&2 && exit 1; }

# Also moves there: find and others fail in a current directory that the ordinary user cannot enter.
make_state() {
    # That user must also read what root unpacks there, whatever root's umask.
    ! is_root || umask 022
    mkdir -p "$STATE"
    [[ -O $STATE && ! -L $STATE ]] || die "$STATE is somebody else's: set PSIJ_EXT_TESTBED to another folder."
    # An empty folder, as from mktemp -d, has nothing to keep private.
    if is_root && [ -z "$(ls -A "$STATE")" ]; then chmod go+rx "$STATE"; fi
    cd "$STATE" || exit
}

check_state_is_reachable() {
    as_user test -x "$STATE" ||
        die "The user $TEST_USER cannot reach $STATE: set PSIJ_EXT_TESTBED to a new folder under /var/tmp."
}

missing_packages() {
    command -v dpkg-query >/dev/null || return 0
    for package; do
        dpkg-query -W -f '${Status}' "$package" 2>/dev/null | grep -q 'ok installed' || echo "$package"
    done
}

install_packages() {
    local missing
    mapfile -t missing < <(missing_packages "$@")
    ((${#missing[@]})) || return 0
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
}

add_user() { # NAME
    # sshd turns away an account whose password is locked with "!"; "*" matches no password either.
    id "$1" &>/dev/null || useradd --create-home --shell /bin/bash "$1"
    [[ $(getent shadow "$1") != "$1:!:"* ]] || usermod --password '*' "$1"
}

as_user() {
    if is_root; then
        runuser -u "$TEST_USER" -- env -u XDG_CACHE_HOME -u XDG_CONFIG_HOME -u XDG_RUNTIME_DIR \
            HOME="$(getent passwd "$TEST_USER" | cut -d: -f6)" PATH=/usr/local/bin:/usr/bin:/bin "$@"
    else
        "$@"
    fi
}

user_folder() { # DIR
    mkdir -p "$1"
    ! is_root || chown "$TEST_USER" "$1"
}

copy_checkout() { # DIR
    user_folder "$1"
    as_user find "$1" -mindepth 1 -delete
    tar -C "$CHECKOUT" --exclude={.git,.tox,.venv,build,dist,__pycache__,'*.egg-info','.*_cache',.hypothesis} -cf - . |
        as_user tar -C "$1" -xf -
}

make_venv() { # DIR PACKAGE...
    user_folder "$1"
    [ -x "$1/bin/pip" ] || as_user "$PYTHON" -m venv "$1" ||
        die "Python cannot make a virtual environment: install its venv module (python3-venv)."
    as_user "$1/bin/pip" install --quiet "${@:2}" 2> >(grep -v "^WARNING: Location 'file:" >&2)
}

is_debian_12() { grep -qs '^VERSION_CODENAME=bookworm' /etc/os-release; }

# Prints the folder that it unpacked HTCondor in. Debian 12 has none of its own, so it borrows a newer suite's.
fetch_htcondor() { # SUITE
    local suite=$1
    command -v apt-get >/dev/null || return 1
    if [ ! -e "$STATE/htcondor-$suite/complete" ]; then
        ! is_root || apt-get update -qq >&2
        if is_debian_12; then
            command -v patchelf >/dev/null || make_venv "$STATE/patchelf" patchelf >&2
            PATH=$PATH:$STATE/patchelf/bin "$CHECKOUT/testbed/unpack-htcondor" "$STATE/htcondor-$suite" "$suite" >&2 || return
        else
            "$CHECKOUT/testbed/unpack-htcondor" "$STATE/htcondor-$suite" native >&2 || return
        fi
    fi
    echo "$STATE/htcondor-$suite"
}
