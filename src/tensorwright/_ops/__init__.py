"""The public functions on outputs, one file a family."""
