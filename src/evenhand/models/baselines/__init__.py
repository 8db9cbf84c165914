"""Models that give everyone the same list, or a random one."""
