"""The studies that training draws its patches from."""
