# Cluster functions for batchtools that run jobs on HTCondor or OAR through the psij-ext command.
# README.md describes the arguments and the resources.

psij_exit_unreachable <- 3L
psij_exit_uncertain <- 4L
# batchtools stops at a submit with this status.
psij_fatal_status <- 101L

# Running the command ---------------------------------------------------------

# Gives the exit code, the parsed JSON, the error if the call failed as a whole, and the lines of stderr.
psij_run <- function(site, arguments, input) {
  files <- c(stdin = tempfile(), stdout = tempfile(), stderr = tempfile())
  on.exit(unlink(files))
  writeLines(enc2utf8(input), files[["stdin"]], useBytes = TRUE)
  code <- system2(
    site$command, shQuote(c(arguments, site$flags)),
    stdin = files[["stdin"]], stdout = files[["stdout"]], stderr = files[["stderr"]]
  )
  stderr <- readLines(files[["stderr"]], warn = FALSE)
  json <- tryCatch(jsonlite::read_json(files[["stdout"]]), error = function(condition) {
    stop("psij-ext exited with ", code, " and printed no JSON. ", paste(stderr, collapse = "\n"), call. = FALSE)
  })
  list(code = code, json = json, error = json[["error"]], stderr = stderr)
}

psij_is_outage <- function(reply) {
  reply$code %in% c(psij_exit_unreachable, psij_exit_uncertain)
}

psij_run_patiently <- function(site, arguments, input, is_outage = psij_is_outage) {
  deadline <- Sys.time() + site$patience
  pause <- 1
  repeat {
    reply <- psij_run(site, arguments, input)
    if (!is_outage(reply) || Sys.time() + pause > deadline) {
      return(reply)
    }
    Sys.sleep(pause)
    pause <- min(2 * pause, 30)
  }
}

# A text field of each row, with NA for null.
psij_column <- function(rows, key) {
  vapply(rows, function(row) c(row[[key]], NA_character_)[[1L]], character(1L))
}

psij_warn_once <- function(site, messages) {
  for (message in setdiff(messages, site$warned)) {
    warning(message, call. = FALSE)
  }
  site$warned <- union(site$warned, messages)
}

# Submitting ------------------------------------------------------------------

psij_resource_names <- c(
  "ncpus", "ngpus", "memory", "walltime", "account", "queue", "attributes", "omp.threads", "blas.threads",
  # These are for batchtools itself.
  "chunks.as.arrayjobs", "foreach.backend", "max.concurrent.jobs", "measure.memory", "pm.backend", "pm.opts"
)

# Given the path, batchtools would delete the file first, and a job that is evicted could not start again.
psij_job_code <- paste(
  "local({ path <- commandArgs(TRUE); jc <- readRDS(path);",
  "batchtools::doJobCollection(jc); if (!jc$array.jobs) unlink(path) })"
)

# A number is in the unit that batchtools uses, and text has its own, as in "8G".
psij_with_unit <- function(value, unit) {
  if (is.numeric(value)) sprintf("%.0f%s", ceiling(value), unit) else value
}

psij_text <- function(value) {
  if (is.numeric(value)) format(value, scientific = FALSE, trim = TRUE, digits = 15L) else value
}

# Leaves out what is unset. In a table of resources for each job, that is NA.
psij_object <- function(...) {
  Filter(function(value) length(value) > 0L && !checkmate::testScalarNA(value), list(...))
}

psij_spec <- function(site, jc) {
  asked <- do.call(psij_object, jc$resources)
  blas_threads <- psij_text(asked[["blas.threads"]])
  psij_object(
    executable = site$rscript,
    arguments = c("-e", psij_job_code, jc$uri),
    name = jc$job.name,
    directory = as.character(jc$work.dir),
    stdout_path = paste0(jc$log.file, if (jc$array.jobs) "_%a"),
    stderr_path = paste0(jc$log.file, if (jc$array.jobs) "_%a"),
    environment = psij_object(
      OMP_NUM_THREADS = psij_text(asked[["omp.threads"]]),
      OPENBLAS_NUM_THREADS = blas_threads,
      MKL_NUM_THREADS = blas_threads
    ),
    resources = psij_object(
      cpu_cores_per_process = asked[["ncpus"]],
      gpu_cores_per_process = asked[["ngpus"]],
      memory = psij_with_unit(asked[["memory"]], "M")
    ),
    attributes = psij_object(
      duration = psij_with_unit(asked[["walltime"]], "s"),
      account = psij_text(asked[["account"]]),
      queue_name = psij_text(asked[["queue"]]),
      custom_attributes = lapply(asked[["attributes"]], psij_text)
    )
  )
}

# Giving up on jobs that are or may be in would lose them. Their token makes each repeat safe.
psij_run_until_certain <- function(site, arguments, input) {
  repeat {
    reply <- psij_run_patiently(site, arguments, input)
    is_partly_in <- psij_is_outage(reply) && length(unlist(reply$error[["submitted"]])) > 0L
    if (reply$code != psij_exit_uncertain && !is_partly_in) {
      return(reply)
    }
    message("The submit is repeated until the scheduler answers: ", reply$error$message)
    Sys.sleep(1)
  }
}

psij_submit <- function(site, jc) {
  unknown <- setdiff(names(jc$resources), psij_resource_names)
  psij_warn_once(site, sprintf("The resource '%s' is not passed to the scheduler. Put it in 'attributes'.", unknown))
  # After an interrupt or an error, a job may be in that the registry does not know. Without this file it runs nothing.
  is_abandoned <- TRUE
  on.exit(if (is_abandoned) unlink(jc$uri))

  indices <- seq_len(nrow(jc$jobs))
  arguments <- c("submit", "--token", jc$job.hash, if (jc$array.jobs) c("--array", paste0("1-", max(indices))))
  reply <- psij_run_until_certain(site, arguments, jsonlite::toJSON(psij_spec(site, jc), auto_unbox = TRUE))
  if (!is.null(reply$error)) {
    partly_in <- unlist(reply$error[["submitted"]])
    if (length(partly_in) > 0L) {
      psij_delete(site, partly_in)
    }
    return(batchtools::makeSubmitJobResult(psij_fatal_status, NA_character_, msg = reply$error$message))
  }
  is_abandoned <- FALSE
  psij_warn_once(site, reply$stderr)
  ids <- psij_column(reply$json, "native_id")
  site$ended <- setdiff(site$ended, ids)
  logs <- if (jc$array.jobs) paste0(basename(jc$log.file), "_", indices) else NA_character_
  batchtools::makeSubmitJobResult(0L, ids, logs)
}

# Listing ---------------------------------------------------------------------

# Why the scheduler could not be asked about all the jobs, or nothing if it could.
psij_why_unanswered <- function(reply) {
  if (!is.null(reply$error)) {
    return(reply$error$message)
  }
  has_no <- function(key) is.na(psij_column(reply$json, key))
  is_unknown <- psij_column(reply$json, "current_state") == "UNKNOWN"
  unique(psij_column(reply$json, "reason")[is_unknown & has_no("native_state") & has_no("end_time")])
}

# A job that is in neither list counts as expired, so no list is ever made from a partial answer.
psij_list <- function(site, reg) {
  ids <- setdiff(reg$status$batch.id[is.na(reg$status$done)], c(NA, site$ended))
  if (length(ids) == 0L) {
    return(list(queued = character(), running = character()))
  }
  reply <- psij_run_patiently(site, c("get_info", "--ids-from", "-"), ids, function(reply) {
    psij_is_outage(reply) || (is.null(reply$error) && length(psij_why_unanswered(reply)) > 0L)
  })
  why <- psij_why_unanswered(reply)
  if (length(why) > 0L) {
    stop("The jobs could not be listed: ", paste(why, collapse = "; "), call. = FALSE)
  }
  ids <- psij_column(reply$json, "native_id")
  states <- psij_column(reply$json, "current_state")
  has_ended <- states %in% c("COMPLETED", "FAILED", "CANCELED") | !is.na(psij_column(reply$json, "end_time"))
  is_running <- !has_ended & states %in% c("ACTIVE", "SUSPENDED")
  # Each would cost a search of the history at every later poll.
  site$ended <- c(site$ended, ids[has_ended])
  list(queued = ids[!has_ended & !is_running], running = ids[is_running])
}

# batchtools asks for the running jobs and then for the queued ones. A job that starts in between would be in neither
# answer, so the second question from one function call gets the rest of the first one's answer.
psij_list_running <- function(site, reg, caller) {
  site$listing <- psij_list(site, reg)
  site$listed_for <- if (!identical(caller, globalenv())) caller
  site$listing$running
}

psij_list_queued <- function(site, reg, caller) {
  listing <- if (identical(site$listed_for, caller)) site$listing else psij_list(site, reg)
  site$listed_for <- NULL
  listing$queued
}

# Killing ---------------------------------------------------------------------

# By id: why the job is still there, or "" if it is gone.
psij_delete <- function(site, ids) {
  reply <- psij_run_patiently(site, c("delete", "--ids-from", "-"), ids)
  if (!is.null(reply$error)) {
    stop("The jobs could not be killed: ", reply$error$message, call. = FALSE)
  }
  is_gone <- psij_column(reply$json, "outcome") %in% c("done", "already", "finished", "unknown")
  failures <- ifelse(is_gone, "", psij_column(reply$json, "message"))
  list2env(stats::setNames(as.list(failures), psij_column(reply$json, "native_id")))
}

# batchtools kills one job at a time, but first shows them all to a hook, which has then done the work in one call.
psij_kill <- function(site, id) {
  failure <- site$kill_failures[[id]]
  if (is.null(failure)) {
    failure <- psij_delete(site, id)[[id]]
  }
  if (nzchar(failure)) {
    stop("Job ", id, " could not be killed: ", failure, call. = FALSE)
  }
  invisible(TRUE)
}

# The cluster functions -------------------------------------------------------

makeClusterFunctionsPsij <- function(scheduler, command = "psij-ext", config = NULL, patience = 60,
                                     rscript = file.path(R.home("bin"), "Rscript"),
                                     scheduler.latency = 0, fs.latency = 65) {
  checkmate::assertChoice(scheduler, c("htcondor", "oar"))
  checkmate::assertString(command)
  checkmate::assertString(config, null.ok = TRUE)
  checkmate::assertNumber(patience, lower = 0)
  checkmate::assertString(rscript)
  loadNamespace("jsonlite")
  program <- Sys.which(path.expand(command))[[1L]]
  if (!nzchar(program)) {
    stop("There is no program '", command, "'. Install psij-ext, or give its path as 'command'.", call. = FALSE)
  }

  site <- new.env(parent = emptyenv())
  site$command <- normalizePath(program)
  site$flags <- c("--executor", scheduler, if (!is.null(config)) c("--config", normalizePath(config, mustWork = TRUE)))
  site$patience <- patience
  site$rscript <- rscript

  batchtools::makeClusterFunctions(
    name = paste0("psij-", scheduler),
    submitJob = function(reg, jc) psij_submit(site, jc),
    killJob = function(reg, batch.id) psij_kill(site, batch.id),
    listJobsRunning = function(reg) psij_list_running(site, reg, parent.frame()),
    listJobsQueued = function(reg) psij_list_queued(site, reg, parent.frame()),
    array.var = "PSIJ_ARRAY_INDEX",
    store.job.collection = TRUE,
    scheduler.latency = scheduler.latency,
    fs.latency = fs.latency,
    hooks = list(
      pre.kill = function(reg, jobs) site$kill_failures <- psij_delete(site, unique(jobs$batch.id)),
      post.kill = function(reg, jobs) site$kill_failures <- NULL
    )
  )
}
