"""Request the replies that are missing from the archive. Backends are imported lazily."""
