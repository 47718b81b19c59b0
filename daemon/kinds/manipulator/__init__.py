"""Code that the arm and the tissue robot share."""
