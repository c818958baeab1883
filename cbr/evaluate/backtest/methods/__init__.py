"""The methods of a backtest, and how they are asked."""
