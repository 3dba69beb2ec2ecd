"""Other evaluation libraries as evaluators: their prompts and arithmetic, our judge client."""
