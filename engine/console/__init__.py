"""The console, fed from a store. It lies below the runtime because `Archive` and `Agent` show themselves with it."""
