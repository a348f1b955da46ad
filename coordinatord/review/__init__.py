"""Review with a clean context: reviewers give findings, and the daemon decides."""
