"""Every patch of the SDK and of the host process."""
