"""From the description of a loop to machine code."""
