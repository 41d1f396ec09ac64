"""Pure readers of logs and tool output."""
