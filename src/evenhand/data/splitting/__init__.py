"""Training, validation and test parts of a log."""
