"""The `sync-platform` command. Each command imports Dagster only if it needs it, as that takes seconds."""
