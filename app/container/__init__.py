"""The MONAI Application Package: its entry point and its manifests."""
