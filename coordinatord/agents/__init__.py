"""Other models: as reviewers, advisors and writers, and the context that they are given."""
