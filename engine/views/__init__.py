"""Views of many stored runs: heat maps, data frames, and how they would fare on a changed machine."""
