"""Satellite products, from downloads or a catalogue, and their cloud-masked composites."""
