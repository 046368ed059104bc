"""The error that users see."""


class Refusal(Exception):
    """The job cannot give a right result. The message names the cause and the remedy, and no patient."""
