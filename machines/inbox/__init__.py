"""An agent that answers a freelance writer's mail."""
