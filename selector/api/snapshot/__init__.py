"""What a server knows, and how it is kept current."""
