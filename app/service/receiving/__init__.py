"""From a sender's association to images on disk."""
