"""This package holds the code that several layers and sources share. It imports no sensor and no cursor."""
