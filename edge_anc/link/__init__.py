"""The host's side of the serial protocol: the session, and a controller's commands."""
