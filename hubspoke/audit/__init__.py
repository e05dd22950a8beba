"""What is drawn from a task's tree for others to read: transcripts, exports and traces."""
