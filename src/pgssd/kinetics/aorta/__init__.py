"""The blood curve in the images."""
