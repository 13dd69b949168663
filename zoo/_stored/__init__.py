"""What zoo writes and reads back."""
