"""Local processes: the broker, one replica for each role, and the launcher that keeps them alive."""
