"""What an object needs to be part of a pile: its cavity, and the faces on which it can lie."""
