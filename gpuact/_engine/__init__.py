"""Runs graphs: plans them, prepares each plan for a device, and keeps weights there."""
