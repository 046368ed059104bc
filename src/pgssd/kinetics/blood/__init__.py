"""Blood samples: their files, their check against the images, and the curve through them."""
