"""From what runs saw to verdicts, versions and removals."""
