"""Loop structure, launchers and support code for the host CPU."""
