"""The things that the reasoning is about: cases, steps, rules, clocks, deadlines and verdicts."""
