"""URLs, the secrets in them, and validators."""
