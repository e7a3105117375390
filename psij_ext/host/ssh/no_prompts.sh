#!/bin/sh
# The SSH_ASKPASS of a login that may not prompt. BatchMode does not reach the ssh of a jump host, which would try an
# empty password three times. So the ssh that asks is ended. A notice to touch a key is no question.
[ "$SSH_ASKPASS_PROMPT" != none ] || exit 0
echo "ssh would ask: $1" >&2
kill "$PPID"
exit 1
