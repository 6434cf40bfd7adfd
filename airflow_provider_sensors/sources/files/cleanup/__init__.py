"""Archives, deletes or quarantines the files of a file sensor's items, and brings files back from quarantine."""
