"""A language model's output head: its executions, its planner and its files."""
