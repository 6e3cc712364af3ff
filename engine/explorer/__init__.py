"""The explorer, fed from a store. It lies below the runtime because `Outcome` shows itself with it."""
