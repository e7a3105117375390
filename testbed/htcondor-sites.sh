# shellcheck shell=bash
# What HTCondor's sites need besides HTCondor. For scripts/test.sh, after common.sh.

# Prints a folder that has apptainer/ and image/.
prepare_containers() {
    local folder=$STATE/containers
    mkdir -p "$folder"
    [ -x "$folder/apptainer/bin/apptainer" ] ||
        micromamba create -q -y --always-copy -p "$folder/apptainer" -c conda-forge apptainer >&2 || return
    user_folder "$folder"
    [ -e "$folder/image/.singularity.d/env/90-environment.sh" ] ||
        as_user env PATH="$folder/apptainer/bin:/usr/bin:/bin" "$STATE/checkout/testbed/make-image" "$folder/image" >&2 || return
    echo "$folder"
}

# Lets the tests' user start nodes under another account, with `ssh -F FILE login`. Prints that FILE.
open_other_account() { # USER
    local folder=$STATE/other-account
    close_other_account
    rm -rf "$folder" && install -d -o "$1" "$folder"
    runuser -u "$1" -- bash -s up "$folder" 7680 <"$CHECKOUT/testbed/login-sshd" >&2 || return
    chown "$TEST_USER" "$folder/user"
    echo "User $1" >>"$folder/ssh_config"
    echo "$folder/ssh_config"
}

close_other_account() {
    local pid
    pid=$(cat "$STATE/other-account/pid" 2>/dev/null) || return 0
    ! grep -qs "$STATE/other-account" "/proc/$pid/cmdline" || kill "$pid"
}
