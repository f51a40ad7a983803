"""The commands. Each imports its heavy modules only when it runs, so short ones start fast."""
