"""Input functions and the Patlak operator."""
