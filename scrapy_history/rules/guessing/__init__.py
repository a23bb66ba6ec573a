"""What the data say where nothing is declared: which fields are the key, and which are noise."""
