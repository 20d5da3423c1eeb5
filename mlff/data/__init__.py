"""Reading, splitting and augmenting faces."""
