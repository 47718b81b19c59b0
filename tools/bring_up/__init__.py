"""Commands for bringing up new hardware: init, check, jog and snapshot."""
