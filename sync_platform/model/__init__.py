"""Table identity, column types, positions and errors: the words that every other layer shares."""
