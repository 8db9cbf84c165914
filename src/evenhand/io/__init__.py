"""Users' files and tables: opening them, reading their columns, and writing results."""
