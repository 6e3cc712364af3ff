"""pydantic-ai's models as a `Model`. Imported only once one is given, by when pydantic-ai is loaded already."""
