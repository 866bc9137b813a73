"""What the commands share: workers, the output folder, and the stages of a run."""
