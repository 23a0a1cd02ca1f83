"""A small support agent with a scripted model and real tools, recorded through the real SDK."""
