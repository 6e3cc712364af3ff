"""Playing stored runs against today's code. docs/architecture.md says how the parts fit together."""
