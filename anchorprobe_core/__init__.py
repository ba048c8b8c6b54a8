"""What the three stages share. Private."""
