"""What compiled code needs while it runs: threads and memory."""
