"""What initial- and boundary-value problems share: collocation tables, residuals, guesses and the result."""
