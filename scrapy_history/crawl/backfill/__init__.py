"""Running today's spider over the stored pages of past runs."""
