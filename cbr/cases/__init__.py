"""Cases under the rules: their steps, ends, deadlines and progress, and the verdicts on them."""
