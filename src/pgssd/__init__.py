"""Denoised frames and Patlak Ki maps from dynamic whole-body FDG PET. For research use."""

__version__ = "0.1.0"
RESEARCH_USE = "For research use only. Not a certified medical device."
