"""Where a forecast's cases, models and indexes come from: the protocols, and stores in memory."""
