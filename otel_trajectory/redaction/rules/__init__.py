"""The built-in rules that find credentials and personal data."""
