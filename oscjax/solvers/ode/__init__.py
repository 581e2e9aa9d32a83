"""What initial- and boundary-value problems share: collocation tables, guesses and the result."""
