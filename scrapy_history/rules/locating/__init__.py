"""Where a stored page has a value: the proof that the viewer points at."""
