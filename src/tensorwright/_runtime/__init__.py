"""Sessions, tasks and scopes; planning, batching and tuning."""
