"""Numbers: reserved up front or given at landing, and never given twice."""
