"""The monitor's routes, and the server behind them."""
