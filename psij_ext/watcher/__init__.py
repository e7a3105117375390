"""The process that lets a job start once its dependencies are met and its throttle has room."""
