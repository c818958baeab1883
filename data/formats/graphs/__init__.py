"""Cases as node-link graphs: a node for each step, and a link with its time to the next."""
