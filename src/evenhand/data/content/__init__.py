"""The columns of an items table, as features for content models."""
