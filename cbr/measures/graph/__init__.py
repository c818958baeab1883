"""The `graph` measure: cases as chains of steps, compared by their best alignment."""
