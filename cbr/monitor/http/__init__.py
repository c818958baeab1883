"""The monitor's HTTP interface: its routes, and the server that runs them."""
