"""From samples of conversations to the inputs of a vision-language model."""
