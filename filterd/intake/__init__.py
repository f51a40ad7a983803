"""What the SMTP and spamd servers share: admission, time limits and spooling."""
