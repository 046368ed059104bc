"""Networks, sliding-window inference, classical filters and the shipped weights."""
