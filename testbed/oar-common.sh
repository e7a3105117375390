# shellcheck shell=bash
# What the two OAR clusters share. Each sets these first:
#   NAME          of its database, and the start of the names of its pid files
#   start_server  a function that returns once the server listens
# and has its own commands first on PATH.

running() { kill -0 "$(cat "/run/$NAME-$1.pid" 2>/dev/null)" 2>/dev/null; }

# The package's own init script reports a stop but leaves the server running: use the pid files.
stop() { # server | sshd
    running "$1" && kill -CONT "$(cat "/run/$NAME-$1.pid")" && kill "$(cat "/run/$NAME-$1.pid")" # it may be frozen
    while running "$1"; do sleep 0.2; done
    rm -f "/run/$NAME-$1.pid"
}

sql() { (cd / && runuser -u postgres -- psql -qAt -v ON_ERROR_STOP=1 "$@"); }

# What an administrator does after an outage. OAR leaves a job Finishing for ever if its database went just then.
revive_nodes() {
    local stuck
    oarnodesetting --sql "state != 'Alive'" -s Alive || true
    mapfile -t stuck < <(sql "$NAME" -c "SELECT job_id FROM jobs WHERE state = 'Finishing'")
    ((${#stuck[@]} == 0)) || oardel --force-terminate-finishing-job "${stuck[@]}" || true
}

# oarnodesetting only asks the server, which changes the cores one by one.
set_second_node() { # STATE [AVAILABLE_UPTO]: OAR may wake an absent node up to that time
    sql "$NAME" -c "UPDATE resources SET available_upto = ${2:-2147483647} WHERE network_address = '127.0.0.3'"
    oarnodesetting -h 127.0.0.3 -s "$1" || return
    for _ in $(seq 100); do
        [ "$(sql "$NAME" -c "SELECT COUNT(*) FROM resources WHERE network_address = '127.0.0.3' AND state = '$1'")" = 8 ] &&
            return
        sleep 0.3
    done
    return 1
}

# As after a restore from a backup: the newest job is gone, and its id is the next to be given out.
forget_last_job() {
    sql "$NAME" <<'SQL'
SELECT MAX(job_id) AS id FROM jobs \gset
DELETE FROM moldable_job_descriptions WHERE moldable_job_id = :id;
DELETE FROM challenges WHERE job_id = :id;
DELETE FROM job_state_logs WHERE job_id = :id;
DELETE FROM jobs WHERE job_id = :id;
SELECT setval('jobs_job_id_seq', :id, false);
SQL
}

# Leaves a held job as an oarsub does that is cut short before it stores the resources.
unfinish_last_job() {
    sql "$NAME" <<'SQL'
SELECT MAX(job_id) AS id FROM jobs \gset
DELETE FROM job_resource_groups USING moldable_job_descriptions WHERE res_group_moldable_id = moldable_id AND moldable_job_id = :id;
DELETE FROM job_state_logs WHERE job_id = :id;
SQL
}

# The next oarsub for the project "lost" loses its connection to the database as it comes to write in this table.
lose_database_at() { # TABLE
    sql "$NAME" -v table="$1" <<'SQL'
SET client_min_messages = error;
DROP FUNCTION IF EXISTS lose_connection CASCADE;
DROP SEQUENCE IF EXISTS losses;
CREATE SEQUENCE losses; -- its count outlives the statement that fails
CREATE FUNCTION lose_connection() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER AS $$ BEGIN
    IF (SELECT project FROM jobs ORDER BY job_id DESC LIMIT 1) = 'lost' THEN
        PERFORM pg_terminate_backend(pg_backend_pid()) WHERE nextval('losses') = 1;
    END IF;
    RETURN NULL;
END $$;
CREATE TRIGGER lose_connection BEFORE INSERT ON :"table" EXECUTE FUNCTION lose_connection();
SQL
}

# For the benchmarks, which make tens of thousands. All must have ended. Ids do not start again.
forget_all_jobs() {
    stop server
    sql "$NAME" -c "TRUNCATE jobs, job_types, job_dependencies, job_state_logs, challenges, frag_jobs, event_logs,
        event_log_hostnames, moldable_job_descriptions, job_resource_groups, job_resource_descriptions, assigned_resources,
        gantt_jobs_predictions, gantt_jobs_predictions_visu, gantt_jobs_resources, gantt_jobs_resources_visu"
    start_server
}

# The other user gets 200,000 copies of the newest job, which has ended, with its events. They spread over a month.
add_history() {
    sql "$NAME" -v other="$OTHER_USER" <<'SQL'
SELECT MAX(job_id) AS id FROM jobs \gset
CREATE TEMP TABLE copies AS SELECT jobs.*, n FROM jobs, generate_series(200000, 1, -1) AS n WHERE job_id = :id;
UPDATE copies SET job_id = :id + 200001 - n, job_user = :'other', submission_time = submission_time - 13 * n;
INSERT INTO event_logs (type, job_id, date, description, to_check)
    SELECT type, copies.job_id, date - 13 * n, description, 'NO' FROM copies, event_logs e WHERE e.job_id = :id;
ALTER TABLE copies DROP n;
INSERT INTO jobs SELECT * FROM copies;
SELECT setval('jobs_job_id_seq', :id + 200000);
ANALYZE;
SQL
}

# For the server's next start. The test bed shortens both of these. OAR's defaults are 5 and 60.
set_pace() { # SECONDS_BETWEEN_PASSES SECONDS_BETWEEN_JOBS
    sed -i -e "s/^\(SCHEDULER_MIN_TIME_BETWEEN_2_CALLS\)=.*/\1=\"$1\"/" \
        -e "s/^\(SCHEDULER_JOB_SECURITY_TIME\)=.*/\1=\"$2\"/" "/etc/$NAME/oar.conf"
}

# A cluster that is down starts as on a new machine: a run that was cut short leaves jobs, rules and its pace behind.
forget_earlier_runs() {
    running server && return
    set_pace 0 1
    sql -c "SET client_min_messages = error" -c "DROP DATABASE IF EXISTS $NAME WITH (FORCE)" \
        -c "DROP ROLE IF EXISTS $NAME, ${NAME}_ro"
}

# As at sites that limit a user's waiting jobs and their walltime, but only for the project "capped".
add_cap() {
    sql "$NAME" <<'SQL'
DELETE FROM admission_rules WHERE rule LIKE '%"capped"%';
INSERT INTO admission_rules (priority, enabled, rule) VALUES (100, 'YES', $rule$
if ($project eq "capped") {
    my ($waiting) = $dbh->selectrow_array("SELECT COUNT(*) FROM jobs WHERE project = 'capped' AND state IN ('Waiting', 'Hold')");
    die("[ADMISSION RULE] Error: you cannot have more than 5 jobs waiting.\n") if $waiting + $array_job_nb > 5;
    $_->[1] = 600 for @$ref_resource_list;
    print("[ADMISSION RULE] Set walltime to 600.\n");
}$rule$);
SQL
}

as_other_user() { (cd / && runuser -u "$OTHER_USER" -- "$(command -v "$1")" "${@:2}"); }

# As on NFS with root_squash: without these two capabilities, root is kept out by a file's mode like anyone else.
run_with_root_squashed() { # SCRIPT
    (cd / && setpriv --bounding-set -dac_override,-dac_read_search --reuid "$TEST_USER" --regid "$(id -g "$TEST_USER")" \
        --init-groups --reset-env bash "$1")
}

# The few things that the tests, which run as an ordinary user, need root for.
fault() {
    case $1 in
        server-stop) stop server ;;
        server-start) start_server ;;
        server-freeze) kill -STOP "$(cat "/run/$NAME-server.pid")" ;;
        server-thaw) kill -CONT "$(cat "/run/$NAME-server.pid")" ;;
        database-stop) service postgresql stop ;;
        database-start) service postgresql start ;;
        forget-last-job) forget_last_job ;;
        unfinish-last-job) unfinish_last_job ;;
        lose-database-at-*) lose_database_at "${1#lose-database-at-}" ;;
        forget-all-jobs) forget_all_jobs ;;
        add-history) add_history ;;
        all-nodes-alive) revive_nodes ;;
        default-pace) set_pace 5 60 && stop server && start_server ;;
        quick-pace) set_pace 0 1 && stop server && start_server ;;
        add-cap) add_cap ;;
        node-alive) set_second_node Alive ;;
        node-absent) set_second_node Absent 0 ;;
        node-standby) set_second_node Absent 2147483646 ;;
        node-dead) set_second_node Dead ;;
        nodes-deployable) sql "$NAME" -c "UPDATE resources SET deploy = 'YES'" ;;
        # A real launch failure, which is the only way to a Suspected node.
        node-suspected) as_other_user oarsub -p "network_address='127.0.0.3'" -d "/tmp/it's" true ;;
        others-job) as_other_user oarsub --hold --name $'caf\xe9' true ;;
        others-jobs-gone) oardel --sql "job_user = '$OTHER_USER' AND state = 'Hold'" ;;
        run-with-root-squashed) run_with_root_squashed "$PIPES/script" ;;
        *) false ;;
    esac
}

serve() { # DIR USER OTHER_USER
    PIPES=$1 TEST_USER=$2 OTHER_USER=$3
    rm -rf "$1" && mkdir -m 755 "$1" && mkfifo -m 600 "$1"/{request,reply} && chown "$2" "$1"/{request,reply}
    install -m 600 -o "$2" /dev/null "$1/script"
    exec 3<>"$1/request" 4<>"$1/reply"
    while read -r -u 3 request; do
        fault "$request" </dev/null >"$1/output" 2>&1 3>&- 4>&- && echo ok >&4 || echo failed >&4
    done
}
