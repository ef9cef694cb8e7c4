"""What keeps a function or a variable in the image."""
