"""Items' values: how they are declared, encoded, normalised, keyed and fingerprinted."""
