"""What a kind uses to declare its part of a report. `tools/report` reads the recording and renders the result."""
