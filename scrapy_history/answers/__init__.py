"""The questions that people ask of a history: what changed, what a week brought, which shop is lowest."""
