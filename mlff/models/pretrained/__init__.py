"""Face networks that others trained. Each module opens one kind, and `models.loading` lists it."""
