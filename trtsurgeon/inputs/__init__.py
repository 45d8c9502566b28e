"""Arrays, images and generated inputs, for every command."""
