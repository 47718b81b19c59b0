"""The predictive visual servoing paper: its protocol, its measure and its figures."""
