"""Running the user's code for a run: hooks, activities, and the calls that they make."""
