"""A web page that shows and operates a lab, served by an ordinary client of the daemon."""
