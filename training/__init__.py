"""The simulator, and the training and evaluation of denoisers."""
