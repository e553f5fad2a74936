"""Runs inside a job under `bnaudit impact`: varies its seeds, and routes its calls to a mode."""
