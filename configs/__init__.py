"""The rig schema and the built-in rigs."""
