"""What is known of each chip, as data."""
