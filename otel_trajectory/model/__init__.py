"""The data that the rest of the package passes around."""
