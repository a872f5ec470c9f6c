"""Programs of typed steps, and what each step means as PTX and as scalar Python."""
