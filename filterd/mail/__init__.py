"""Reading a message, its identity and features, and stamping it with a verdict."""
