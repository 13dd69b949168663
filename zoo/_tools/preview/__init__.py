"""Images of samples as the model sees them."""
