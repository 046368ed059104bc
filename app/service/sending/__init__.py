"""From an outcome in the spool to the archive."""
