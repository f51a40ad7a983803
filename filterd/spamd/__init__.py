"""The front end that speaks the protocol of SpamAssassin's spamd."""
