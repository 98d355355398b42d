"""The client: one class over a transport and a dialect."""
