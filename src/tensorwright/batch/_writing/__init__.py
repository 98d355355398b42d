"""From tables to the bytes of a file, one module a format."""
