"""Run a machine again and again on virtual time, with something else going wrong each time."""
