"""From the images of a study to its outcome: a result, a notice, or only a line in the status."""
