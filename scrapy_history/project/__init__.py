"""What is read from the user's project: its item classes, its declarations and its code's version."""
