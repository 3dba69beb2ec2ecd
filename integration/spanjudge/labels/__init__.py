"""People's verdicts on turns: choosing what they should label, and bringing their labels back."""
