"""Pictures of samples as the model sees them."""
