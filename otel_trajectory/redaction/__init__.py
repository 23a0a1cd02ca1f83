"""Finding sensitive values and replacing them with keyed pseudonyms."""
