"""One package an operator: argument checks, an autograd Function, and a launcher per back end."""
