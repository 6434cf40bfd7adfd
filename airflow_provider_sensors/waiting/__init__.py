"""Waiting, the same on a worker and in the triggerer: looks, pauses, the deadline and faults."""
