"""Documents as pages of text (`pages`), and a full-text index of them (`index`)."""
