"""Replacing the secrets and personal data in stored runs with stand-ins, so that the runs still replay."""
