"""The sections of a run's or an audit's page."""
