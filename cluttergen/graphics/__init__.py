"""What objects look like, and a renderer that needs no GPU or display."""
