"""The shapes and the surfaces of a table, a bin or a shelf from a file."""
