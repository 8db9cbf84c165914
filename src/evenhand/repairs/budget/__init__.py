"""How much accuracy a repair loses on validation data, and the search for its strength."""
