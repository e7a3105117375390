"""What the command prints: JSON, tables, progress and a job's own output."""
