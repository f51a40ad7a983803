"""The SMTP proxy: its server side, and its two outlets, the relay and the maildir."""
