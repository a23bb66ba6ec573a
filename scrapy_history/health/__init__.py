"""Whether all is well: what `status` draws attention to, and what `verify` checks."""
