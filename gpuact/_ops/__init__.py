"""What each op means: its shape and type rule, its gradient and its kind."""
