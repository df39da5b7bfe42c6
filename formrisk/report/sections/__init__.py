"""The tables and sentences that both the terminal and the page display."""
