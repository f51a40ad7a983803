"""What filterd keeps: the journal, verdict records, models and held mail."""
