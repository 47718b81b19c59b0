"""OpenIGTLink: its messages, and a sensor that reads them from a server such as PLUS."""
