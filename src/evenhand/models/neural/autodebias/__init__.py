"""AutoDebias."""
