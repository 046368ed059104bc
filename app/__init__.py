"""The MONAI Deploy application and the command line."""
