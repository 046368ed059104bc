"""PET-BIDS files to a study and back."""
