"""From files to chunks of rows, one module a format."""
