"""Running today's spider over the stored pages of past runs. docs/fixing-a-parser.md is the contract."""
