"""Nine scripted agents on a scratch repository, first uncoordinated and then not."""
