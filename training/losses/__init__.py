"""What the default recipe measures of a network's output."""
