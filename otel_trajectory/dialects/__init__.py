"""What a span means, in each convention that producers speak."""
